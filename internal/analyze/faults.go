package analyze

import (
	"bytes"
	"slices"
	"strings"
	"unicode"

	"github.com/sluice/sluice/watchdog"
)

// symptoms are in lower case. Each phrase holds its key, which rules out most lines
// in one search.
var symptoms = []struct {
	kind    watchdog.Cause
	key     string
	phrases []string
}{
	{watchdog.LinkFailed, "retry", []string{"transport retry count", "retry counter exceeded", "retry count exceeded", "retry_exc_err", "retry exceeded error"}},
	{watchdog.GPUError, "launch", []string{"cuda_error_launch_failed", "cudaerrorlaunchfailure", "unspecified launch failure", "cuda launch fail", "kernel launch fail"}},
	{watchdog.GPULost, "gpu", []string{"gpu is lost", "gpu_is_lost", "gpu has fallen off the bus", "gpu-lost:"}},
}

var faultMeanings = map[watchdog.Cause]string{
	watchdog.OBCount:    "Realm had more endpoints than output buffers, and aborted where it would have hung",
	watchdog.LinkFailed: "a network link or the node at its far end stopped answering; have the fabric checked",
	watchdog.GPUError:   "a CUDA kernel failed, usually by the application's fault; try compute-sanitizer",
	watchdog.GPULost:    "a GPU has gone; the node needs its administrator, so exclude it",
}

// A faultList holds at most one Fault of each kind.
type faultList struct {
	found []Fault
	// The records of starved ranks prove that the job has starvedRanks at least, and ran
	// with obcount. Both are 0 without any.
	starvedRanks, obcount int

	lower []byte
}

func (l *faultList) search(text []byte, rank int, at position) {
	l.searchStarved(text, rank, at)
	lower := slices.Grow(l.lower[:0], len(text))[:len(text)]
	for i, b := range text {
		lower[i] = lowerCase[b]
	}
	l.lower = lower
	holds := func(phrase string) bool { return bytes.Contains(lower, []byte(phrase)) }
	for i := range symptoms {
		if s := &symptoms[i]; holds(s.key) && slices.ContainsFunc(s.phrases, holds) {
			l.add(s.kind, text, rank, at)
		}
	}
}

var lowerCase = func() (table [256]byte) {
	for i := range table {
		if table[i] = byte(i); 'A' <= i && i <= 'Z' {
			table[i] += 'a' - 'A'
		}
	}
	return table
}()

func (l *faultList) add(kind watchdog.Cause, text []byte, rank int, at position) {
	i := slices.IndexFunc(l.found, func(f Fault) bool { return f.Kind == kind })
	if i < 0 {
		const quotedBytes = 300
		text = bytes.TrimSpace(text)
		i = len(l.found)
		l.found = append(l.found, Fault{
			Kind: kind, Ranks: []int{}, First: at.String(), Text: printable(string(text[:min(len(text), quotedBytes)])),
		})
	}
	f := &l.found[i]
	f.Lines++
	if j, found := slices.BinarySearch(f.Ranks, rank); !found && rank != noRank {
		f.Ranks = slices.Insert(f.Ranks, j, rank)
	}
}

// printable keeps a log's control characters from the user's terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}
