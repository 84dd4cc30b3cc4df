package history

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/cli/report"
	"github.com/sluice/sluice/watchdog"
)

// A Listing is the JSON of "sluice history".
type Listing struct {
	Store string `json:"store"`
	// Exists is false if there is no such folder.
	Exists bool `json:"exists"`
	// Damaged holds the paths of the segments that may have lost jobs.
	Damaged  []string `json:"damaged"`
	CapBytes int64    `json:"cap_bytes"`
	Jobs     []Entry  `json:"jobs"`
	// These were blamed by more than one job. The most often blamed come first.
	Hosts []Repeat `json:"hosts"`
	GPUs  []Repeat `json:"gpus"`
	Links []Repeat `json:"links"`
	// Exclude is the value for Slurm's --exclude that keeps a job off Hosts.
	Exclude string `json:"exclude"`
}

// A Repeat is a host, a GPU or a link, and the jobs that blamed it.
type Repeat struct {
	// Name is a host's, a GPU's UUID, or that of each end of a link.
	Name string `json:"name"`
	// Hosts says where it is.
	Hosts []string `json:"hosts"`
	// Jobs has the oldest first, and Last is when the latest began.
	Jobs   []string               `json:"jobs"`
	Last   time.Time              `json:"last"`
	Causes map[watchdog.Cause]int `json:"causes"`
}

// nodeName matches what both a shell and Slurm take as one name, and nothing more.
var nodeName = regexp.MustCompile(`^\w[\w.-]*$`)

// ListingOf finds the repeated culprits among jobs, which are in the order that List gives.
func ListingOf(store string, jobs []Entry) *Listing {
	hosts, gpus, links := tally{}, tally{}, tally{}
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

// A tally holds what has been blamed, by name.
type tally map[string]Repeat

func (t tally) add(name string, hosts []string, e *Entry) {
	r, known := t[name]
	if !known {
		r = Repeat{Name: name, Causes: map[watchdog.Cause]int{}}
	}
	r.Hosts, r.Jobs, r.Last = hosts, append(r.Jobs, e.Job), e.Began
	r.Causes[e.Cause]++
	t[name] = r
}

func (t tally) repeats() []Repeat {
	repeats := slices.AppendSeq([]Repeat{}, maps.Values(t))
	repeats = slices.DeleteFunc(repeats, func(r Repeat) bool { return len(r.Jobs) < 2 })
	slices.SortFunc(repeats, func(a, b Repeat) int { return cmp.Or(len(b.Jobs)-len(a.Jobs), cmp.Compare(a.Name, b.Name)) })
	return repeats
}

// Before returns the hosts that this job blames and earlier ones did too. jobs may include this one.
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
