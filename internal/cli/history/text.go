package history

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/watchdog"
)

// shownHosts keeps a job's row short. The JSON has all.
const shownHosts = 3

// Text returns the listing as it is printed. The latest jobs and the repeated culprits come
// last, where they stay on the screen.
func (l *Listing) Text() string {
	const howFiled = "sluice run files each job that has a verdict, and sluice report each one that it reads"
	switch {
	case len(l.Jobs) > 0:
	case len(l.Damaged) > 0:
		return fmt.Sprintf("%s is damaged, and none of its jobs could be read\n", l.Store)
	case !l.Exists:
		return fmt.Sprintf("%s does not exist; it is made when the first job is filed: %s\n", l.Store, howFiled)
	default:
		return fmt.Sprintf("%s holds no job yet; %s\n", l.Store, howFiled)
	}
	var b strings.Builder
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "job\tbegan\tprogram\tranks\tcause\tculprit\tflags\trerun with\n")
	for i := range l.Jobs {
		fmt.Fprintln(table, strings.Join(l.Jobs[i].cells(), "\t"))
	}
	_ = table.Flush() // A Builder takes all.
	if len(l.Damaged) > 0 {
		b.WriteString("\nthe history is damaged, so jobs may be missing from this list and from the counts\n")
	}

	if len(l.Hosts) == 0 && len(l.GPUs) == 0 {
		b.WriteString("\nno host, GPU or link was a culprit in more than one job\n")
		return b.String()
	}
	b.WriteString("\nculprits in more than one job:\n")
	for _, r := range l.Hosts {
		fmt.Fprintf(&b, "  host %s: %s\n", printable(r.Name), r.record())
	}
	for _, r := range l.GPUs {
		fmt.Fprintf(&b, "  GPU %s on %s: %s\n", printable(r.Name), printable(r.Hosts[0]), r.record())
	}
	for _, r := range l.Links {
		fmt.Fprintf(&b, "  link %s: %s\n", printable(r.Name), r.record())
	}
	for _, r := range l.Hosts {
		if !nodeName.MatchString(r.Name) {
			fmt.Fprintf(&b, "  %q is not a name that Slurm takes, so that host cannot be excluded\n", r.Name)
		}
	}
	if l.Exclude != "" {
		fmt.Fprintf(&b, "\nto keep a job off those hosts, give sbatch, salloc or srun:\n--exclude=%s\n", l.Exclude)
	}
	return b.String()
}

func (e *Entry) cells() []string {
	cause, culprit := string(e.Cause), watchdog.NameRanks(e.Culprits)
	switch e.Basis {
	case journal.Healthy:
		cause, culprit = "none", ""
	case journal.ByWarning, journal.BySuspicion:
		cause += " (" + string(e.Basis) + ")"
	default:
	}
	if len(e.Hosts) > 0 {
		culprit += " on " + strings.Join(e.Hosts[:min(len(e.Hosts), shownHosts)], ",")
	}
	if len(e.Hosts) > shownHosts {
		culprit += fmt.Sprintf(" and %d more", len(e.Hosts)-shownHosts)
	}
	cells := []string{e.Job, e.Began.Local().Format(time.DateTime), e.Program, strconv.Itoa(e.Ranks), cause, culprit, e.Flags, e.Rerun}
	for i, cell := range cells {
		cells[i] = cmp.Or(printable(cell), "-")
	}
	return cells
}

// record reads as "3 jobs (1 gpu-lost, 2 peer-lost), last on 2026-12-25".
func (r *Repeat) record() string {
	var causes []string
	for _, cause := range slices.Sorted(maps.Keys(r.Causes)) {
		causes = append(causes, fmt.Sprintf("%d %s", r.Causes[cause], printable(string(cause))))
	}
	return fmt.Sprintf("%d jobs (%s), last on %s", len(r.Jobs), strings.Join(causes, ", "), r.Last.Local().Format(time.DateOnly))
}

// printable quotes a text that would garble the table or the terminal.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
