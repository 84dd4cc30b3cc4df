package ledger

import (
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testing/testenv"
)

func openLabelled(l *Ledger, number uint64) *Entry {
	e := l.Open()
	e.Info = Info{Kind: Copy, Number: number, Label: strconv.FormatUint(number, 10)}
	e.Set(Started, OnCopier, NoPeer)
	return e
}

func TestSlowOperationsOutlastQuickOnes(t *testing.T) {
	testenv.Bubble(t, func(t *testing.T) {
		l := New(0, 1)
		slow := openLabelled(l, 0)
		time.Sleep(time.Second)
		l.Tick(time.Second)
		l.Close(slow)
		const quick = 10 * ringEntries
		for number := range uint64(quick) {
			l.Close(openLabelled(l, 1+number))
		}
		if got := l.Past(true, 0); len(got) != 1 || got[0].Number != 0 || got[0].Ended.Sub(got[0].Began) != time.Second {
			t.Errorf("the slow operations are %+v, want the one of a second", got)
		}
		if got := l.Past(false, 0); len(got) != ringEntries || got[0].Number != quick-ringEntries+1 || got[ringEntries-1].Number != quick {
			t.Errorf("got %d operations, want the last %d in order", len(got), ringEntries)
		}
		if got := l.Past(false, quick-2); len(got) != 2 {
			t.Errorf("%d operations came after the last but two", len(got))
		}
		if s := l.Snapshot(); s.Unfinished != 0 || len(*l.chunks.Load())*chunkEntries > ringEntries+chunkEntries {
			t.Errorf("%d operations are unfinished, in %d chunks", s.Unfinished, len(*l.chunks.Load()))
		}
	})
}

func TestPastIsReadWhileItIsOverwritten(t *testing.T) {
	l := New(0, 1)
	var owner sync.WaitGroup
	owner.Go(func() {
		for number := range uint64(200_000) {
			l.Close(openLabelled(l, 1+number))
		}
	})
	for last := uint64(0); last < 200_000; {
		for _, op := range l.Past(false, 0) {
			last = op.Serial
			if op.Number != op.Serial || op.Label != strconv.FormatUint(op.Number, 10) {
				t.Fatalf("a torn record: %+v", op)
			}
		}
	}
	owner.Wait()
}

func BenchmarkOpenAndClose(b *testing.B) {
	for _, exact := range []bool{false, true} {
		b.Run("exact="+strconv.FormatBool(exact), func(b *testing.B) {
			l := New(0, 1)
			l.past.exact = exact
			for b.Loop() {
				l.Close(l.Open())
			}
		})
	}
}
