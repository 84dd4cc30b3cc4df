package report

import (
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/watchdog"
)

// hostile is HTML that the tests put in every text that comes from the job.
const hostile = `</script></title><img/src=x/onerror=document.title='run'>&amp;`

// stalledRing returns a job in which each rank's copy waits for the next rank, except that rank 1 has stopped and left
// no journal. Rank r has sent 1000 + r bytes to the next rank.
func stalledRing(ranks int) *journal.Recording {
	r := &journal.Recording{Job: journal.Job{Ranks: ranks}, Folder: hostile}
	for rank := range ranks {
		if rank == 1 {
			continue
		}
		next := (rank + 1) % ranks
		tile := &watchdog.Copy{Src: watchdog.Place{Rank: rank, GPU: -1}, Dst: watchdog.Place{Rank: next, GPU: -1}, Shape: []int64{30, 30}, ElementBytes: 8}
		r.RankRecords = append(r.RankRecords, journal.RankRecord{
			Identity: journal.Identity{Job: "ring", Rank: rank, Ranks: ranks, Host: hostile, PID: 100 + rank, Program: hostile, Began: time.Unix(1e9, 0)},
			State: journal.State{
				At: 20 * time.Second, Traffic: []journal.Flow{{Src: rank, Dst: next, Bytes: uint64(1000 + rank)}},
				Snapshot: snapshot.Snapshot{
					Rank: rank, State: watchdog.State{Started: 10, Completed: 9, Unfinished: 1}, Pool: snapshot.Pool{Count: 64},
					Pending: []watchdog.Operation{{Kind: "copy", Requester: rank, Number: 10, Label: hostile, Rank: rank, Wait: watchdog.WaitLink, Peer: next, AgeSeconds: 12, Copy: tile}},
					Backlog: []watchdog.Backlog{{Kind: "copy", Wait: watchdog.WaitLink, Count: 1, Peers: []int{next}}},
				},
			},
			History: []journal.Sample{{}, {At: 8 * time.Second, Started: 10, Completed: 9, Buffers: 3}},
			Latest:  []journal.Operation{{Kind: "copy", Requester: rank, Number: 9, Copy: tile, Path: "tcp", Began: 7 * time.Second, Ended: 7*time.Second + time.Millisecond}},
			Slow:    []journal.Operation{{Kind: "task", Requester: rank, Number: 1, Task: &watchdog.Task{Name: hostile}, Ended: time.Duration(1+rank) * time.Second, Error: hostile}},
		})
	}
	r.Identity = r.RankRecords[0].Identity
	stall := snapshot.Finding{Cause: watchdog.PeerStalled, Culprits: []int{1}, Stalled: 10 * time.Second, Evidence: hostile, Warning: true}
	for i := range r.RankRecords {
		r.RankRecords[i].State.Incidents = []journal.Incident{{At: 18 * time.Second, Finder: 0, Finding: stall}}
	}
	return r
}

func TestTextOfALargeJobFitsAScreenAndShowsWhoWaits(t *testing.T) {
	text := Summarize(stalledRing(220)).Text()
	for _, want := range []string{
		"sluice report: cause=peer-stalled culprit=1\n  2190 copies started, 1971 completed, on the 219 of 220 ranks that answered; no progress for 12.0s\n",
		"\n  no journal from rank 1\n  at 18.0s: warning by rank 0: peer-stalled of rank 1\n\n",
		"  1 copy on the way to rank 1\n", "  1 copy on the way to rank 219\n", "  and 203 more", "220.00s  task 219:1 ",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing", want)
		}
	}
	if lines := strings.Count(text, "\n"); lines > 45 || t.Failed() {
		t.Errorf("%d lines:\n%s", lines, text)
	}
}

func TestTextHasNoControlCharacterOfTheJobs(t *testing.T) {
	const garbling = "a\x1b[2J\r\u009b\u202e"
	r := stalledRing(3)
	r.Identity.Program = garbling + "\nrerun with: rm"
	r.Verdict = &journal.Verdict{Report: &watchdog.Report{
		Cause: watchdog.PeerLost, Culprits: []int{1}, Suspects: []watchdog.Suspect{{Rank: 1, Host: garbling}}, Evidence: []string{garbling},
	}}
	s := Summarize(r)
	s.RepeatedHosts = []RepeatedHost{{Host: r.Identity.Program, Jobs: []string{garbling}}}
	if text := s.Text() + s.RepeatedHosts[0].String(); strings.ContainsAny(text, "\x1b\r\u009b\u202e") || strings.Contains(text, "\nrerun with") {
		t.Errorf("the text is %q", text)
	}
}

func TestPicturesHoldAtTheExtremes(t *testing.T) {
	if m := Summarize(stalledRing(1000)).matrix(); m.Cells != 250 || m.Hover.Bytes[1][1] != 1004+1005+1006 {
		t.Errorf("1000 ranks have %d cells a side, and %d B among ranks 4-7", m.Cells, m.Hover.Bytes[1][1])
	}
	for _, r := range []*journal.Recording{{}, {Job: journal.Job{Ranks: 1, RankRecords: make([]journal.RankRecord, 1)}}} {
		var page strings.Builder
		s := Summarize(r)
		if err := s.WritePage(&page); err != nil || strings.Contains(page.String(), "NaN") || !strings.HasPrefix(s.Text(), "sluice report: nothing ") {
			t.Errorf("%d empty records: %v\n%s", len(r.RankRecords), err, s.Text())
		}
	}
}
