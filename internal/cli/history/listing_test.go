package history

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/internal/watchdog/detect"
	"github.com/sluice/sluice/watchdog"
)

func TestOnlySomeCausesBlameAHost(t *testing.T) {
	type change func(*journal.Recording)
	fate := func(text string) change {
		return func(r *journal.Recording) { r.Verdict.Report.Suspects[0].Fate = text }
	}
	gpu := func(g watchdog.GPUFault) change { return func(r *journal.Recording) { r.Verdict.Report.GPU = &g } }
	blames := func(cause watchdog.Cause, changes ...change) bool {
		r := verdictOn(1, cause, []string{"a", "b"}, 1)
		for _, change := range changes {
			change(r)
		}
		return slices.Equal(EntryOf(r).Blamed, []string{"b"})
	}
	ofHosts := []watchdog.Cause{
		watchdog.PeerLost, watchdog.PeerStalled, watchdog.LinkStalled, watchdog.LinkFailed, watchdog.GPULost, watchdog.GPUError, watchdog.GPUStalled,
	}
	for _, cause := range detect.Causes {
		if got := blames(cause, gpu(watchdog.GPUFault{})); got != slices.Contains(ofHosts, cause) {
			t.Errorf("that %s blames a host is %v", cause, got)
		}
	}
	for text, want := range map[string]bool{
		"was killed by SIGKILL": true, "exited with status 137": true, "was killed by SIGBUS": true,
		"was killed by SIGSEGV": false, "was killed by SIGTERM": false, "exited with status 0": false, "exited with status 2": false,
	} {
		if got := blames(watchdog.PeerLost, fate(text)); got != want {
			t.Errorf("that a rank which %s blames its host is %v", text, got)
		}
	}
	for name, blamed := range map[string]bool{
		"a kernel's fault": blames(watchdog.GPUError, gpu(watchdog.GPUFault{KernelFault: true})),
		"a held stream":    blames(watchdog.GPUStalled, gpu(watchdog.GPUFault{StreamHeld: true})),
		"a failed call": blames(watchdog.LinkFailed, func(r *journal.Recording) {
			r.RankRecords[1].State.Snapshot.Links = []snapshot.Link{{Failure: snapshot.LocalFailure + "bad address"}}
		}),
		"a warning": blames(watchdog.PeerStalled, func(r *journal.Recording) {
			stall := snapshot.Finding{Cause: watchdog.PeerStalled, Culprits: []int{1}, Warning: true}
			r.Verdict, r.RankRecords[0].State.Incidents = nil, []journal.Incident{{At: 9e9, Finding: stall}}
			if e := EntryOf(r); e.Basis != journal.ByWarning || !slices.Equal(e.Hosts, []string{"b"}) {
				t.Errorf("the warning gives %+v", e)
			}
		}),
		"a short silence": blames(watchdog.PeerStalled, func(r *journal.Recording) {
			r.Verdict, r.RankRecords[0].State.Silent = nil, []snapshot.Silence{{Suspect: watchdog.Suspect{Rank: 1, Host: "b", PID: 101}, For: 3e9}}
			if e := EntryOf(r); e.Basis != journal.BySuspicion || !slices.Equal(e.Hosts, []string{"b"}) {
				t.Errorf("the silence gives %+v", e)
			}
		}),
	} {
		if blamed {
			t.Errorf("%s blames a host", name)
		}
	}
}

func TestHostsHaveTheirSlurmNames(t *testing.T) {
	r := verdictOn(1, watchdog.PeerStalled, []string{"a.example.org", "10.0.0.7", "ip-10-0-0-8", "a", "e.example.org", "f"}, 0, 1, 2, 3, 4, 5)
	r.Verdict.Report.Suspects[2].SlurmNode, r.RankRecords[5].Identity.SlurmNode = "gpu3", "gpu6"
	if got, want := EntryOf(r).Blamed, []string{"10.0.0.7", "a", "e", "gpu3", "gpu6"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRepeatedCulpritsAreNamed(t *testing.T) {
	const hostile = "x;touch $(y)\x1b[2J"
	hosts := []string{"a", "b", "c", "d", "e", "f", hostile, "-g"}
	var jobs []Entry
	add := func(cause watchdog.Cause, uuid string, culprits ...int) {
		r := verdictOn(len(jobs), cause, hosts, culprits...)
		if uuid != "" {
			r.Verdict.Report.GPU = &watchdog.GPUFault{UUID: uuid}
		}
		jobs = append(jobs, EntryOf(r))
	}
	add(watchdog.GPULost, "GPU-1", 1)
	add(watchdog.GPUStalled, "GPU-2", 1)
	add(watchdog.GPULost, "GPU-1", 1)
	add(watchdog.LinkFailed, "", 2, 3)
	add(watchdog.LinkStalled, "", 2, 3)
	add(watchdog.LinkFailed, "", 0, 3)
	add(watchdog.Deadlock, "", 4)
	add(watchdog.OBCount, "", 4)
	add(watchdog.PeerLost, "", 4, 6, 7)
	add(watchdog.PeerLost, "", 5, 6, 7)

	jobs[len(jobs)-1].Cause = hostile

	l := ListingOf("store", jobs)
	text := l.Text()
	for _, want := range []string{
		"\n  host b: 3 jobs (2 gpu-lost, 1 gpu-stalled), last on 2001-09-0", "\n  GPU GPU-1 on b: 2 jobs (2 gpu-lost)",
		"\n  link c <-> d: 2 jobs (1 link-failed, 1 link-stalled)", `"-g" is not a name that Slurm takes`, "\n--exclude=b,c,d\n",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing", want)
		}
	}
	if len(l.Hosts) != 5 || len(l.GPUs) != 1 || len(l.Links) != 1 || strings.Contains(text, "\x1b") || t.Failed() {
		t.Errorf("%d hosts, %d GPUs and %d links in:\n%q", len(l.Hosts), len(l.GPUs), len(l.Links), text)
	}
	for n, want := range map[int]string{0: "", 1: "b [00000000]", 2: "b [00000000 00000001]", 5: "d [00000003 00000004]", 7: "", 8: ""} {
		got := ""
		for _, host := range jobs[n].Before(jobs) {
			got += fmt.Sprint(host.Host, " ", host.Jobs)
		}
		if got != want {
			t.Errorf("before job %d came %q, want %q", n, got, want)
		}
	}
}
