package ledger

import (
	"reflect"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

func openCopy(l *Ledger, number uint64, dst int32) *Entry {
	e := l.Open()
	e.Info = Info{
		Kind: Copy, Number: number, Label: strconv.FormatUint(number, 10),
		Src: region.Place{Rank: 0, GPU: -1}, Dst: region.Place{Rank: dst, GPU: 0}, Dims: 2, Shape: [4]int64{30, 30}, ElementBytes: 8,
	}
	return e
}

func pending(l *Ledger, few int, ranks []int) []watchdog.Operation {
	var s snapshot.Snapshot
	l.DescribePending(&s, few, ranks, "")
	return s.Pending
}

func numbers(ops []watchdog.Operation) []uint64 {
	var all []uint64
	for _, op := range ops {
		all = append(all, op.Number)
	}
	slices.Sort(all)
	return all
}

func TestEntryIsSeenFromSetUntilClose(t *testing.T) {
	l := New(0, 1<<17)
	l.Tick(time.Second)
	e := openCopy(l, 97, 7)
	e.Requester, e.Span.Trace[15] = 4, 1
	if ops := pending(l, 1, nil); len(ops) > 0 {
		t.Errorf("before Set: %v", ops)
	}
	e.Set(Ready, OnCredit, 70_000)
	l.Tick(3 * time.Second)
	want := []watchdog.Operation{{
		Kind: "copy", Requester: 4, Number: 97, Label: "97", TraceID: "00000000000000000000000000000001",
		Wait: watchdog.WaitCredit, Peer: 70_000, AgeSeconds: 2,
		Copy: &watchdog.Copy{Src: watchdog.Place{GPU: -1}, Dst: watchdog.Place{Rank: 7}, Shape: []int64{30, 30}, ElementBytes: 8},
	}}
	if got := pending(l, 1, nil); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	l.Close(e)
	if len(pending(l, 1, nil))+len(l.Snapshot().Links) > 0 {
		t.Error("a closed entry is still seen")
	}
}

func TestPendingKeepsTheOldestOfEachCategory(t *testing.T) {
	l := New(0, 4)
	for n := range uint64(3 * chunkEntries) {
		l.Tick(time.Duration(n/2) * time.Second)
		switch {
		case n >= 300:
			openCopy(l, n, 3).Set(Started, OnPeer, 1)
		case n >= 200:
			openCopy(l, n, 1).Set(Created, OnPrecondition, NoPeer)
		default:
			openCopy(l, n, 1).Set(Started, OnPeer, 1)
		}
	}
	if got, want := numbers(pending(l, 3, []int{3})), []uint64{0, 1, 2, 200, 201, 202, 300, 301, 302}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestItemProgressComesFromItsFlow(t *testing.T) {
	const current = 1 << 32 // An entry keeps only the low half of an item's number.
	for _, c := range []struct {
		item    uint64
		starved bool
		wait    watchdog.Wait
		sent    int64
	}{
		{current - 1, true, watchdog.WaitLink, 7200},
		{current, false, watchdog.WaitLink, 100},
		{current, true, watchdog.WaitBuffer, 100},
		{current + 1, true, watchdog.WaitBuffer, 0},
	} {
		l := New(0, 2)
		l.Link(1).Item.Store(current)
		l.Link(1).ItemSent.Store(100)
		l.Link(1).Starved.Store(c.starved)
		openCopy(l, 1, 1).SetItem(1, c.item)
		if op := pending(l, 1, nil)[0]; op.Wait != c.wait || op.Peer != 1 || op.Copy.SentBytes != c.sent {
			t.Errorf("%+v: %v, waiting for %s", c, op, op.Wait)
		}
	}
}

func TestSnapshot(t *testing.T) {
	l := New(4, 6)
	openCopy(l, 1, 1).Set(Started, OnPeer, 1)
	openCopy(l, 2, 1).SetItem(1, 0)
	openCopy(l, 3, 1).Set(Started, OnPeer, 1)
	openCopy(l, 4, 0).Set(Ready, OnCredit, 0)
	openCopy(l, 5, 2).Set(Started, OnGPU, NoPeer)
	failure := "reset"
	l.Link(5).Failure.Store(&failure)
	l.Link(5).Paused.Store(true)
	l.Link(1).Connecting.Store(true)
	l.Link(1).Sent.Add(10)
	l.Link(1).Received.Add(20)
	l.Copies.Immediate[1].Add(100)
	l.Copies.Started.Add(7)
	l.Copies.Completed[2].Add(2)
	l.GPU.Given.Add(3)
	l.GPU.Finished.Add(2)
	want := snapshot.Snapshot{Rank: 4, State: watchdog.State{Started: 107, Completed: 102, Unfinished: 5}, Progress: 134, GPU: snapshot.Work{Pending: true, Marks: 2}, Links: []snapshot.Link{
		{Peer: 0, Awaited: true, Owed: true},
		{Peer: 1, Awaited: true, Owed: true, Sending: true, Connecting: true, Sent: 10, Received: 20, Lanes: []snapshot.Lane{{Sent: 10, Received: 20}}},
		{Peer: 5, Paused: true, Failure: "reset", Lanes: []snapshot.Lane{{Paused: true}}},
	}}
	if got := l.Snapshot(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestEntryBeingReadIsNotReused(t *testing.T) {
	l := New(0, 1)
	first, second := l.Open(), l.Open()
	l.Close(first)
	l.Close(second)
	for range ringEntries - 2 {
		l.Close(l.Open())
	}
	// Each of the next two displaces one of the first two from the ring.
	l.reading.Store(first)
	l.Close(l.Open())
	if l.Open() == first {
		t.Error("reused the entry that the observer is reading")
	}
	l.reading.Store(second)
	l.Close(l.Open())
	if l.Open() != first {
		t.Error("lost the entry that the observer has left")
	}
}

// The race detector does most of the checking.
func TestObserverRacesOwner(t *testing.T) {
	l := New(0, 2)
	var done atomic.Bool
	var owner sync.WaitGroup
	owner.Go(func() {
		var ring [3]*Entry
		for n := uint64(0); !done.Load(); n++ {
			if e := ring[n%3]; e != nil {
				l.Close(e)
				l.Copies.Completed[0].Add(1)
			}
			l.Copies.Started.Add(1)
			ring[n%3] = openCopy(l, n, 1)
			ring[n%3].SetItem(1, n)
		}
	})
	for seen := 0; seen < 3000 && !t.Failed(); {
		l.Tick(time.Duration(seen))
		if s := l.Snapshot(); s.Completed > s.Started {
			t.Errorf("%d started, %d completed", s.Started, s.Completed)
		}
		for _, op := range pending(l, 3, nil) {
			seen++
			if op.Label != strconv.FormatUint(op.Number, 10) {
				t.Errorf("torn entry: %v", op)
			}
		}
	}
	done.Store(true)
	owner.Wait()
	if len(*l.chunks.Load()) > 1+2*ringEntries/chunkEntries {
		t.Error("entries leak")
	}
}
