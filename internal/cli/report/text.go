package report

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/watchdog"
)

// These limit how much of each list the text shows. The JSON has more.
const (
	shownRanks   = 16
	shownEvents  = 8
	shownSlowest = 5
	shownUnread  = 8
	shownHosts   = 4
)

func first[T any](items []T, n int) []T { return items[:min(len(items), n)] }

// Text formats the summary for a terminal. It starts with the diagnosis, which for a verdict is the watchdog's own
// text.
func (s *Summary) Text() string {
	var b strings.Builder
	switch {
	case s.Basis == journal.ByVerdict:
		b.WriteString(s.String())
	case len(s.PerRank) == 0 && len(s.Unread) > 0:
		b.WriteString("sluice report: nothing could be read\n")
	case len(s.PerRank) == 0:
		b.WriteString("sluice report: nothing was recorded\n")
	case s.Basis == journal.Healthy:
		fmt.Fprintf(&b, "sluice report: %s\n  %d copies started, %d completed\n", s.Headline(), s.Started, s.Completed)
	default:
		fmt.Fprintf(&b, "sluice report: %s\n%s", s.Headline(), s.Details())
	}
	fmt.Fprintf(&b, "\n%s\n", format.Printable(s.Title()))
	for _, note := range s.Notes() {
		fmt.Fprintf(&b, "  %s\n", note)
	}
	for _, e := range s.Events[max(len(s.Events)-shownEvents, 0):] {
		fmt.Fprintf(&b, "  at %.1fs: %v\n", e.Seconds, e)
	}
	if len(s.Notices) > 0 {
		b.WriteString("\nconnections:\n")
	}
	for _, n := range s.Notices[max(len(s.Notices)-shownEvents, 0):] {
		fmt.Fprintf(&b, "  at %.1fs: %s\n", n.At.Seconds(), n.Text)
	}
	s.writeRanks(&b)
	if len(s.Slowest) > 0 {
		b.WriteString("\nslowest operations:\n")
	}
	for _, op := range first(s.Slowest, shownSlowest) {
		name := op.Name()
		if op.Error != "" {
			name += ", failed"
		}
		fmt.Fprintf(&b, "  %6.2fs  %s\n", op.Took().Seconds(), name)
	}
	lines := strings.Split(b.String(), "\n")
	for i, line := range lines {
		lines[i] = format.Printable(line)
	}
	return strings.Join(lines, "\n")
}

// Title returns a line that identifies the job.
func (s *Summary) Title() string {
	if s.Job == "" {
		return s.Folder
	}
	return fmt.Sprintf("job %s: %s on %s, begun %s", s.Job, s.Program, count(s.recording.Ranks, "rank"), s.Began.Local().Format(time.DateTime+" MST"))
}

func count(n int, noun string) string { return fmt.Sprint(n, " ", english.PluralWord(n, noun, "")) }

func (h RepeatedHost) String() string {
	return format.Printable(fmt.Sprintf("host %s has been a culprit before, in %s, the latest being %s; see %s",
		h.Host, count(len(h.Jobs), "earlier job"), h.Jobs[len(h.Jobs)-1], h.Command))
}

// Notes returns sentences that say which hosts have been culprits before, and how far the diagnosis can be trusted.
func (s *Summary) Notes() (notes []string) {
	for _, host := range first(s.RepeatedHosts, shownHosts) {
		notes = append(notes, host.String())
	}
	switch {
	case len(s.PerRank) == 0:
	case s.Basis == journal.ByVerdict:
		notes = append(notes, fmt.Sprintf("the journals cover %.1fs, with the watchdog's verdict", s.Seconds))
	case s.Closed:
		notes = append(notes, fmt.Sprintf("the job ended after %.1fs", s.Seconds))
	default:
		notes = append(notes, fmt.Sprintf("the journals stop after %.1fs: the job was killed, or is still running", s.Seconds))
	}
	switch s.Basis {
	case journal.ByWarning:
		notes = append(notes, "the diagnosis is what the watchdog's warning would have become")
	case journal.BySuspicion:
		notes = append(notes, "the watchdog had not warned yet, so this may be only a pause")
	default:
	}
	if len(s.Missing) > 0 {
		notes = append(notes, "no journal from "+watchdog.NameRanks(s.Missing))
	}
	return append(notes, first(s.Unread, shownUnread)...)
}

func (e Event) String() string {
	text := fmt.Sprintf("%s by %s: %s of %s", e.Kind, watchdog.NameRanks(e.By), e.Cause, watchdog.NameRanks(e.Culprits))
	if e.ClearedSeconds > 0 {
		text += fmt.Sprintf("; cleared at %.1fs", e.ClearedSeconds)
	}
	return text
}

// writeRanks writes the table of ranks. For a large job it picks the culprits, and then the ranks that wait most
// directly for them.
func (s *Summary) writeRanks(b *strings.Builder) {
	if len(s.PerRank) == 0 {
		return
	}
	depth := s.waits().depth
	distance := func(r Rank) int {
		if d, reached := depth[r.Rank]; reached {
			return d
		}
		return s.recording.Ranks
	}
	ranks := first(slices.SortedStableFunc(slices.Values(s.PerRank), func(a, b Rank) int { return distance(a) - distance(b) }), shownRanks)
	slices.SortFunc(ranks, func(a, b Rank) int { return a.Rank - b.Rank })
	table := tabwriter.NewWriter(b, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(table, "\nrank\tuntil\tstarted\tcompleted\tbuffers\tpeak\t  unfinished\n")
	for _, r := range ranks {
		fmt.Fprintf(table, "%d\t%.1fs\t%d\t%d\t%d/%d\t%d\t%s\n",
			r.Rank, r.Seconds, r.Started, r.Completed, r.Pool.InUse, r.Pool.Count, r.Pool.Peak, strings.TrimRight("  "+r.Waiting(), " "))
	}
	_ = table.Flush() // A strings.Builder never fails.
	if more := len(s.PerRank) - len(ranks); more > 0 {
		fmt.Fprintf(b, "  and %d more, which -json and -html list\n", more)
	}
}
