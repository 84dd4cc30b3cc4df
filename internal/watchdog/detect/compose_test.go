package detect

import (
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// pendingCopy returns a copy that waits at its source.
func pendingCopy(number uint64, src, dst int, wait watchdog.Wait, age float64) watchdog.Operation {
	return watchdog.Operation{
		Kind: "copy", Requester: 4, Number: number, Rank: src, Wait: wait, Peer: dst, AgeSeconds: age,
		Copy: &watchdog.Copy{Src: watchdog.Place{Rank: src}, Dst: watchdog.Place{Rank: dst, GPU: -1}, Shape: []int64{30, 30}, ElementBytes: 8},
	}
}

func starvedReport() *watchdog.Report {
	stuck := pendingCopy(97, 0, 7, watchdog.WaitBuffer, 1)
	stuck.Label = "halo"
	requested := stuck
	requested.Rank, requested.Wait, requested.Peer, requested.AgeSeconds = 4, watchdog.WaitPeer, 0, 2
	r := Compose(snapshot.Finding{Cause: watchdog.OBCount, Culprits: []int{0}, Stalled: time.Second}, 8, []snapshot.Snapshot{
		{Rank: 4, State: watchdog.State{Started: 1000, Completed: 999}, Pending: []watchdog.Operation{requested}},
		{Rank: 0, State: watchdog.State{Started: 412, Completed: 289}, Pending: []watchdog.Operation{stuck}, Pool: snapshot.Pool{Count: 2, BufferBytes: 256 << 10, Holders: []int{4, 5}, Waiting: 1}},
	})
	r.Suspects[0].Host, r.Suspects[0].PID = "n1", 77
	return r
}

func TestReportText(t *testing.T) {
	const want = `sluice watchdog: cause=obcount culprit=0
  1412 copies started, 1288 completed, on the 2 of 8 ranks that answered; no progress for 1.0s
  oldest stuck: copy 4:97 "halo" (requested by rank 4), rank 0 gpu0 -> rank 7 host, 30x30 x 8 B, 0 of 7200 B sent
  rank 0 waits for an output buffer: all 2 are held by flows that never give them back (to ranks 4-5)
  rank 0 (pid 77 on n1): 289 of 412 copies completed, 0 operations unfinished, 0 tasks running
  7 buffers are enough for any traffic among 8 ranks, and cost 1.75 MiB per rank
  reclaiming would also cure it, at any count and no cost: drop -gex:reclaim 0
rerun with: -gex:obcount 7
`
	r := starvedReport()
	if r.String() != want {
		t.Errorf("got:\n%vwant:\n%s", r, want)
	}
	if got := (&watchdog.Error{Report: r}).Error(); got != "obcount: rank 0 (rerun with -gex:obcount 7)" {
		t.Errorf("the error reads %q", got)
	}
}

func TestReportJSON(t *testing.T) {
	const want = `{"version":1,"cause":"obcount","culprits":[0],"ranks":8,"answered":2,"started":1412,"completed":1288,"stalled_seconds":1,` +
		`"stuck":[{"kind":"copy","requester":4,"number":97,"label":"halo","rank":0,"wait":"buffer","peer":7,"age_seconds":1,` +
		`"copy":{"src":{"rank":0,"gpu":0},"dst":{"rank":7,"gpu":-1},"shape":[30,30],"element_bytes":8,"sent_bytes":0}}],` +
		`"suspects":[{"rank":0,"host":"n1","pid":77,"state":{"started":412,"completed":289,"unfinished":0,"running":0}}],` +
		`"evidence":["e"],"advice":["a"],"rerun":"-gex:obcount 7"}`
	r := starvedReport()
	r.Evidence, r.Advice = []string{"e"}, []string{"a"}
	if got, err := json.Marshal(r); err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
	var back *watchdog.Report
	if err := json.Unmarshal([]byte(want), &back); err != nil || !reflect.DeepEqual(back, r) {
		t.Errorf("read back %+v, %v", back, err)
	}
}

func TestAdviceIsOnlyForItsCause(t *testing.T) {
	for _, c := range []struct {
		cause         watchdog.Cause
		culprits      []int
		first, advice string
	}{
		{watchdog.PeerLost, []int{1, 2, 3}, "cause=peer-lost culprit=1,2,3", "output of ranks 1-3"},
		{watchdog.PeerStalled, []int{7}, "cause=peer-stalled culprit=7", "-wd:timeout"},
		{watchdog.PeerStalled, []int{6, 7}, "cause=peer-stalled culprit=6,7", "ranks 6-7 are stopped"},
		{watchdog.LinkStalled, []int{0, 7}, "cause=link-stalled culprit=0,7", "network between ranks 0,7"},
		{watchdog.LinkFailed, []int{0, 7}, "cause=link-failed culprit=0,7", "network between ranks 0,7"},
		{watchdog.Unknown, []int{0}, "cause=unknown culprit=0", "-wd:action freeze"},
	} {
		// A full pool is often a consequence, and must not draw its advice.
		r := Compose(snapshot.Finding{Cause: c.cause, Culprits: c.culprits, Evidence: "the evidence"}, 8, []snapshot.Snapshot{{Pool: snapshot.Pool{Waiting: 1}}})
		text := r.String()
		if !strings.HasPrefix(text, "sluice watchdog: "+c.first+"\n") || !strings.Contains(text, c.advice) || !strings.Contains(text, "the evidence") ||
			strings.Contains(text, "rerun with") || strings.Contains(text, "obcount") {
			t.Errorf("got:\n%s", text)
		}
		if encoded, _ := json.Marshal(r); strings.Contains(string(encoded), "null") {
			t.Errorf("an empty list is null in %s", encoded)
		}
	}
}

func TestPoolAdvice(t *testing.T) {
	finding := snapshot.Finding{Cause: watchdog.OBCount, Culprits: []int{3}}
	if r := Compose(finding, 4, []snapshot.Snapshot{{Rank: 3}}); r != nil {
		t.Errorf("a pool that has recovered gave:\n%v", r)
	}
	pool := snapshot.Pool{Count: 64, Reclaim: true, Waiting: 1}
	r := Compose(finding, 4, []snapshot.Snapshot{{Rank: 3, Pool: pool}, {Rank: 2}, {Rank: 1, Pool: pool}})
	if !slices.Equal(r.Culprits, []int{1, 3}) || r.Rerun != "-gex:obcount 65" || strings.Contains(r.String(), "-gex:reclaim") {
		t.Errorf("got:\n%v", r)
	}
}

func TestStuckOperations(t *testing.T) {
	requested := pendingCopy(1, 0, 7, watchdog.WaitPeer, 9)
	requested.Rank, requested.Peer = 4, 0
	pending := []watchdog.Operation{
		requested,
		pendingCopy(1, 0, 7, watchdog.WaitLink, 2),
		pendingCopy(2, 0, 7, watchdog.WaitLink, 3),
		pendingCopy(3, 0, 7, watchdog.WaitPrecondition, 50),
		pendingCopy(4, 0, 5, watchdog.WaitLink, 99),
		pendingCopy(5, 6, 7, watchdog.WaitLink, 1),
		{Kind: "collective", Number: 6, Rank: 0, Wait: watchdog.WaitPeer, Peer: 7, AgeSeconds: 40},
	}
	for _, c := range []struct {
		finding snapshot.Finding
		want    []uint64
	}{
		{snapshot.Finding{Cause: watchdog.PeerLost, Culprits: []int{7}}, []uint64{2, 1, 5, 3, 6}},
		// The two ranks' copies with others do not cross their link.
		{snapshot.Finding{Cause: watchdog.LinkStalled, Culprits: []int{0, 7}}, []uint64{2, 1, 3, 6}},
	} {
		var got []uint64
		for _, op := range Compose(c.finding, 8, []snapshot.Snapshot{{Pending: pending}}).Stuck {
			got = append(got, op.Number)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", c.finding.Cause, got, c.want)
		}
	}
}

func TestLabelCannotForgeALine(t *testing.T) {
	if text := (watchdog.Operation{Label: "x\nrerun with: y"}).String(); strings.Contains(text, "\n") {
		t.Errorf("got %q", text)
	}
}

func TestReportOn220RanksFitsAScreen(t *testing.T) {
	const ranks, columns, rows = 220, 100, 24
	var scattered []int
	for rank := 0; rank < ranks; rank += 2 {
		scattered = append(scattered, rank)
	}
	snapshots := make([]snapshot.Snapshot, ranks)
	for rank := range snapshots {
		snapshots[rank] = snapshot.Snapshot{Rank: rank, Pool: snapshot.Pool{Count: len(scattered), BufferBytes: 256 << 10, Holders: scattered, Waiting: 9}}
		for i := range 8 {
			snapshots[rank].Pending = append(snapshots[rank].Pending, pendingCopy(uint64(8*rank+i), rank, 0, watchdog.WaitBuffer, 1))
		}
	}
	for _, f := range []snapshot.Finding{{Cause: watchdog.OBCount, Culprits: []int{0}}, {Cause: watchdog.PeerLost, Culprits: scattered}} {
		r, used := Compose(f, ranks, snapshots), 0
		for line := range strings.Lines(r.String()) {
			used += (len(line)-2)/columns + 1
		}
		if err := fmt.Sprint(&watchdog.Error{Report: r}); used > rows || len(r.Stuck) > keptOperations || len(err) > columns {
			t.Errorf("%d rows, %d operations and the error %q:\n%v", used, len(r.Stuck), err, r)
		}
	}
}

func TestBacklogIsGroupedAcrossRanks(t *testing.T) {
	r := Compose(snapshot.Finding{Cause: watchdog.PeerStalled, Culprits: []int{7}}, 8, []snapshot.Snapshot{
		{Rank: 1, Backlog: []watchdog.Backlog{{Kind: "task", Wait: watchdog.WaitTask, Count: 1}, {Kind: "copy", Wait: watchdog.WaitCredit, Count: 30, Peers: []int{7}}}},
		{Rank: 0, Backlog: []watchdog.Backlog{{Kind: "copy", Wait: watchdog.WaitCredit, Count: 12, Peers: []int{6, 7}}}},
	})
	wantReport(t, r, watchdog.PeerStalled, []int{7},
		"  unfinished: 42 copies on ranks 0-1, waiting for credit from ranks 6-7\n  unfinished: 1 task on rank 1, running\n")
}

func TestCausesAreThoseThatAreDeclared(t *testing.T) {
	source, err := os.ReadFile("../../../watchdog/report.go")
	if err != nil {
		t.Fatal(err)
	}
	var declared []watchdog.Cause
	for _, match := range regexp.MustCompile(`\w+ +Cause = "(.*)"`).FindAllSubmatch(source, -1) {
		declared = append(declared, watchdog.Cause(match[1]))
	}
	if !slices.Equal(Causes, declared) {
		t.Errorf("Causes has %v, and package watchdog %v", Causes, declared)
	}
}
