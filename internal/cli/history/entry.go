package history

import (
	"cmp"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/cli/report"
	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/watchdog"
)

// An Entry is a job as "sluice history" lists it. Its JSON is part of the store's format.
type Entry struct {
	Job     string `json:"job"`
	Program string `json:"program"`
	Ranks   int    `json:"ranks"`
	// Began is when the job began or, if that is unknown, when it was first filed.
	Began  time.Time `json:"began"`
	Folder string    `json:"folder"`
	// Flags are the flags that the job ran with, and Rerun the flags that the diagnosis advises for the next run.
	Flags string `json:"flags"`
	Rerun string `json:"rerun"`

	Basis    journal.Basis  `json:"basis"`
	Cause    watchdog.Cause `json:"cause"`
	Culprits []int          `json:"culprits"`
	// Hosts holds the Slurm names of the culprits' hosts, as far as they are known.
	Hosts []string `json:"hosts"`
	// Blamed holds those of Hosts that may be at fault themselves. See blamesHost.
	Blamed []string `json:"blamed"`
	// GPU is the GPU at fault, if the cause involves one.
	GPU *watchdog.GPUFault `json:"gpu,omitempty"`
}

// JobOf returns a job's ID, or "". If only the job's verdict is left, the ID comes from its folder's name.
func JobOf(r *journal.Recording) string {
	if r.Identity.Job != "" {
		return r.Identity.Job
	}
	folder := r.Folder
	if r.Verdict != nil {
		folder = cmp.Or(r.Verdict.Report.Journal, folder)
	}
	if job, named := strings.CutPrefix(filepath.Base(folder), journal.JobPrefix); named {
		return job
	}
	return ""
}

// EntryOf diagnoses a job, and returns its entry.
func EntryOf(r *journal.Recording) Entry {
	d := report.Diagnose(r)
	e := Entry{
		Job: JobOf(r), Program: r.Identity.Program, Ranks: r.Ranks, Began: r.Identity.Began, Folder: r.Folder, Flags: r.Identity.Flags,
		Rerun: d.Rerun, Basis: d.Basis, Cause: d.Cause, Culprits: d.Culprits, Hosts: []string{}, Blamed: []string{}, GPU: d.GPU,
	}
	if e.Began.IsZero() {
		e.Began = time.Now()
	}
	for _, rank := range d.Culprits {
		suspect := suspectOf(r, &d, rank)
		host := slurmName(suspect)
		if host != "" && !slices.Contains(e.Hosts, host) {
			e.Hosts = append(e.Hosts, host)
		}
		if host != "" && !slices.Contains(e.Blamed, host) && blamesHost(r, &d, suspect) {
			e.Blamed = append(e.Blamed, host)
		}
	}
	slices.Sort(e.Hosts)
	slices.Sort(e.Blamed)
	return e
}

// suspectOf returns where a culprit ran. A report describes only its first few culprits, so the rest are looked up in
// their journals.
func suspectOf(r *journal.Recording, d *journal.Diagnosis, rank int) watchdog.Suspect {
	if at := slices.IndexFunc(d.Suspects, func(s watchdog.Suspect) bool { return s.Rank == rank }); at >= 0 {
		return d.Suspects[at]
	}
	if a := r.Of(rank); a != nil {
		return watchdog.Suspect{Rank: rank, Host: a.Identity.Host, SlurmNode: a.Identity.SlurmNode}
	}
	return watchdog.Suspect{Rank: rank}
}

// slurmName returns a host's Slurm name. If that is unknown, it uses Slurm's default: the host's name without its
// domain.
func slurmName(s watchdog.Suspect) string {
	short, _, _ := strings.Cut(s.Host, ".")
	if _, err := netip.ParseAddr(s.Host); err == nil {
		short = s.Host
	}
	return cmp.Or(s.SlurmNode, short)
}

// blamesHost reports whether a diagnosis suggests that the job would have done better without this culprit's host. Most
// causes lie in the program or its flags instead.
func blamesHost(r *journal.Recording, d *journal.Diagnosis, s watchdog.Suspect) bool {
	// A job may recover from a warning, and its journals do not show whether it is still running.
	if d.Basis != journal.ByVerdict {
		return false
	}
	switch d.Cause {
	case watchdog.PeerStalled, watchdog.LinkStalled, watchdog.GPULost:
		return true
	case watchdog.PeerLost:
		// The verdict gives the fate of only its first few culprits, but they have usually all ended in the same way.
		return len(d.Suspects) == 0 || mayBeHostFault(cmp.Or(s.Fate, d.Suspects[0].Fate))
	case watchdog.LinkFailed:
		return !slices.ContainsFunc(d.Culprits, func(rank int) bool {
			a := r.Of(rank)
			return a != nil && slices.ContainsFunc(a.State.Snapshot.Links, snapshot.Link.FailedLocally)
		})
	case watchdog.GPUError:
		return d.GPU != nil && !d.GPU.KernelFault
	case watchdog.GPUStalled:
		return d.GPU != nil && !d.GPU.StreamHeld
	default:
		return false
	}
}

// mayBeHostFault reports whether a process may have ended through no fault of its program. The kernel sends SIGKILL
// when it runs out of memory, and SIGBUS when memory fails. A shell that wraps the program turns those signals into the
// statuses 137 and 135.
func mayBeHostFault(fate string) bool {
	return fate == "" || slices.ContainsFunc([]string{" SIGKILL", " SIGBUS", " status 137", " status 135"},
		func(end string) bool { return strings.HasSuffix(fate, end) })
}

func oldestFirst(a, b Entry) int { return cmp.Or(a.Began.Compare(b.Began), cmp.Compare(a.Job, b.Job)) }
