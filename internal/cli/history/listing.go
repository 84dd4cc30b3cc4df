package history

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/sluice/sluice/internal/cli/report"
	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/watchdog"
)

// A Listing is the JSON of "sluice history".
type Listing struct {
	Store string `json:"store"`
	// Exists is false if the store's folder does not exist.
	Exists bool `json:"exists"`
	// Damaged holds the paths of the segments that may have lost jobs.
	Damaged  []string `json:"damaged"`
	CapBytes int64    `json:"cap_bytes"`
	Jobs     []Entry  `json:"jobs"`
	// Hosts, GPUs and Links hold what more than one job blamed, with the most often blamed first.
	Hosts []Repeat `json:"hosts"`
	GPUs  []Repeat `json:"gpus"`
	Links []Repeat `json:"links"`
	// Exclude is the value for Slurm's --exclude that keeps a job off Hosts.
	Exclude string `json:"exclude"`
}

// A Repeat is a host, a GPU or a link, and the jobs that blamed it.
type Repeat struct {
	// Name is the host's name, the GPU's UUID, or the names of the hosts at the link's ends.
	Name string `json:"name"`
	// Hosts lists the hosts that it is on.
	Hosts []string `json:"hosts"`
	// Jobs has the oldest job first, and Last is when the latest job began.
	Jobs   []string               `json:"jobs"`
	Last   time.Time              `json:"last"`
	Causes map[watchdog.Cause]int `json:"causes"`
}

// nodeName matches the names that both a shell and Slurm read as exactly one name.
var nodeName = regexp.MustCompile(`^\w[\w.-]*$`)

// ListingOf finds the repeated culprits among jobs, which must be sorted oldest first, as List returns them.
func ListingOf(store string, jobs []Entry) *Listing {
	hosts, gpus, links := blameCounts{}, blameCounts{}, blameCounts{}
	for i := range jobs {
		e := &jobs[i]
		for _, host := range e.Blamed {
			hosts.add(host, []string{host}, e)
		}
		switch {
		case len(e.Blamed) == 0:
		case e.GPU != nil:
			gpus.add(cmp.Or(e.GPU.UUID, fmt.Sprintf("%s gpu%d", e.Blamed[0], e.GPU.Ordinal)), e.Blamed, e)
		case e.Cause == watchdog.LinkStalled, e.Cause == watchdog.LinkFailed:
			links.add(e.Blamed[0]+" <-> "+e.Blamed[len(e.Blamed)-1], e.Blamed, e)
		}
	}
	l := &Listing{
		Store: store, Exists: true, Damaged: []string{}, CapBytes: CapBytes, Jobs: append([]Entry{}, jobs...),
		Hosts: hosts.repeats(), GPUs: gpus.repeats(), Links: links.repeats(),
	}
	var excluded []string
	for _, host := range l.Hosts {
		if nodeName.MatchString(host.Name) {
			excluded = append(excluded, host.Name)
		}
	}
	slices.Sort(excluded)
	l.Exclude = strings.Join(excluded, ",")
	return l
}

// blameCounts maps the name of a host, a GPU or a link to the jobs that blamed it.
type blameCounts map[string]Repeat

func (t blameCounts) add(name string, hosts []string, e *Entry) {
	r, known := t[name]
	if !known {
		r = Repeat{Name: name, Causes: map[watchdog.Cause]int{}}
	}
	r.Hosts, r.Last = hosts, e.Began
	r.Jobs = append(r.Jobs, e.Job)
	r.Causes[e.Cause]++
	t[name] = r
}

func (t blameCounts) repeats() []Repeat {
	repeats := slices.AppendSeq([]Repeat{}, maps.Values(t))
	repeats = slices.DeleteFunc(repeats, func(r Repeat) bool { return len(r.Jobs) < 2 })
	slices.SortFunc(repeats, func(a, b Repeat) int { return cmp.Or(len(b.Jobs)-len(a.Jobs), cmp.Compare(a.Name, b.Name)) })
	return repeats
}

// Before returns the hosts that both this job and earlier jobs blame. jobs may include this job.
func (e Entry) Before(jobs []Entry) (found []report.RepeatedHost) {
	for _, host := range e.Blamed {
		var earlier []string
		for _, other := range jobs {
			if other.Job != e.Job && oldestFirst(other, e) < 0 && slices.Contains(other.Blamed, host) {
				earlier = append(earlier, other.Job)
			}
		}
		if len(earlier) > 0 {
			found = append(found, report.RepeatedHost{Host: host, Jobs: earlier})
		}
	}
	return found
}

// shownHosts limits the hosts in a job's row. The JSON lists them all.
const shownHosts = 3

// Text formats the listing for a terminal. The latest jobs and the repeated culprits come last, so that they stay on
// the screen.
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
	_ = table.Flush() // A strings.Builder never fails.
	if len(l.Damaged) > 0 {
		b.WriteString("\nthe history is damaged, so jobs may be missing from this list and from the counts\n")
	}

	if len(l.Hosts) == 0 && len(l.GPUs) == 0 {
		b.WriteString("\nno host, GPU or link was a culprit in more than one job\n")
		return b.String()
	}
	b.WriteString("\nculprits in more than one job:\n")
	for _, r := range l.Hosts {
		fmt.Fprintf(&b, "  host %s: %s\n", printable(r.Name), r.describe())
	}
	for _, r := range l.GPUs {
		fmt.Fprintf(&b, "  GPU %s on %s: %s\n", printable(r.Name), printable(r.Hosts[0]), r.describe())
	}
	for _, r := range l.Links {
		fmt.Fprintf(&b, "  link %s: %s\n", printable(r.Name), r.describe())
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

// describe returns a text such as "3 jobs (1 gpu-lost, 2 peer-lost), last on 2026-12-25".
func (r *Repeat) describe() string {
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
