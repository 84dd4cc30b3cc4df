package report

import (
	"cmp"
	"embed"
	"html/template"
	"io"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/watchdog"
)

// The page's files are HTML templates, so every text from a job is escaped for its context. The pictures are drawn
// in Go. The page's script only shows the value of the matrix cell under the pointer.
//
//go:embed page.html page.css page.js
var pageFiles embed.FS

// pageTemplate is parsed on first use, because every rank of "sluice demo" contains this package.
var pageTemplate = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("page.html").Funcs(template.FuncMap{
		"ranks": watchdog.NameRanks, "bytes": formatBytes, "sentence": sentence,
		"number": func(n uint64) string { return humanize.Comma(int64(n)) },
	}).ParseFS(pageFiles, "page.*"))
})

func formatBytes(bytes uint64) string { return format.Bytes(int64(bytes)) }

// sentence capitalizes and escapes a text. It marks flags as code, so that no line break divides them.
func sentence(text string) template.HTML {
	words := strings.Fields(text)
	for i, word := range words {
		if i == 0 && word[0] < utf8.RuneSelf {
			word = strings.ToUpper(word[:1]) + word[1:]
		}
		words[i] = template.HTMLEscapeString(word)
		if len(word) > 1 && word[0] == '-' {
			words[i] = "<code>" + words[i] + "</code>"
		}
	}
	return template.HTML(strings.Join(words, " "))
}

// A page holds the data for the template.
type page struct {
	*Summary
	// Tone is "bad", "doubtful" or "good".
	Tone, Heading, Subheading string
	// Roles has a word for each rank: "culprit", "waiting", "clear" or "missing".
	Roles  []string
	Chain  *chain
	Matrix *matrix
	Charts []chart
	// Uncounted is the size below which copies within a host are left out of Matrix, or 0.
	Uncounted uint64
	Moved     uint64
}

// WritePage writes one HTML page that needs no other file.
func (s *Summary) WritePage(w io.Writer) error {
	p := page{Summary: s, Tone: "good", Heading: "Nothing is stuck", Matrix: s.matrix(), Charts: s.charts()}
	g := s.waits()
	if s.Basis != journal.Healthy {
		words := wordsFor(s.Cause)
		p.Tone, p.Heading, p.Subheading = "bad", words.title, words.detail
		p.Chain = new(s.chain(g))
	}
	if s.Basis == journal.BySuspicion {
		p.Tone = "doubtful"
	} else if s.Basis == journal.Healthy && len(s.PerRank) == 0 {
		p.Tone, p.Heading = "doubtful", "Nothing was recorded"
	}
	for rank := range s.recording.Ranks {
		role := ""
		switch {
		case slices.Contains(s.Culprits, rank):
			role = "culprit"
		case g.reaches(rank):
			role = "waiting"
		case s.recording.Of(rank) == nil:
			role = "missing"
		}
		p.Roles = append(p.Roles, cmp.Or(role, "clear"))
	}
	if !s.recording.Identity.Exact {
		p.Uncounted = ledger.CountedBytes
	}
	for _, f := range s.Traffic {
		p.Moved += f.Bytes
	}
	return pageTemplate().Execute(w, p)
}

type causeText struct{ title, detail string }

var causeWords = map[watchdog.Cause]causeText{
	watchdog.OBCount:            {"Out of output buffers", "Every buffer is held by a flow that never gives it back."},
	watchdog.PeerLost:           {"A rank is gone", "Its process ended before the job did."},
	watchdog.PeerStalled:        {"A rank does not answer", "It is stopped, swapping or cut off."},
	watchdog.LinkStalled:        {"A link is stalled", "Both ends answer, but their data does not arrive."},
	watchdog.LinkFailed:         {"A link has failed", "The connection between two live ranks broke."},
	watchdog.Deadlock:           {"Deadlock", "Operations wait for each other in a cycle."},
	watchdog.CollectiveMismatch: {"Collectives differ", "The ranks of a group made different calls."},
	watchdog.AppStalled:         {"The application is stalled", "Only the application can end the wait."},
	watchdog.FDLimit:            {"Out of file descriptors", "A rank cannot open a connection that it needs."},
	watchdog.GPULost:            {"A GPU is lost", "NVML cannot reach it."},
	watchdog.GPUError:           {"A GPU has failed", "An error has made its CUDA context unusable."},
	watchdog.GPUStalled:         {"A GPU is stalled", "A copy or a driver call makes no progress."},
}

func wordsFor(cause watchdog.Cause) causeText {
	return cmp.Or(causeWords[cause], causeText{"No progress", "The evidence fits no known cause."})
}
