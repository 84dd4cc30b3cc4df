package counter

import (
	"testing"
	"testing/synctest"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/internal/testing/testpeer"
)

// runTables calls f with a table on each real rank of a job of two.
func runTables(t *testing.T, realRanks []int, f func(t *testing.T, job *testpeer.Job, tables []*Table)) {
	t.Helper()
	testpeer.Run(t, testpeer.Config{Real: realRanks}, func(t *testing.T, job *testpeer.Job) {
		var tables []*Table
		for _, rank := range realRanks {
			r := job.Rank(rank)
			tables = append(tables, NewTable(ops.NewCore(r.Node, r.Ledger, job.Incarnations, 64), func(int) bool { return true }))
		}
		job.Start()
		f(t, job, tables)
	})
}

func TestAFeederForgetsTheCountersThatItCannotSignal(t *testing.T) {
	runTables(t, []int{0, 1}, func(t *testing.T, job *testpeer.Job, tables []*Table) {
		owner := tables[0]
		fed, private := testenv.Must(owner.New("", 0, nil)), testenv.Must(owner.New("", 0, []int{0}))
		signalBoth := func() {
			for _, table := range tables {
				table.Add(t.Context(), fed, 1, nil, "")
				table.Add(t.Context(), private, 1, nil, "")
			}
			synctest.Wait()
		}
		wantFeeds := func(want ...int) {
			t.Helper()
			for rank, table := range tables {
				job.Rank(rank).Do(func() {
					if len(table.feeds) != want[rank] {
						t.Errorf("rank %d has %d feeds, want %d", rank, len(table.feeds), want[rank])
					}
				})
			}
		}
		signalBoth()
		wantFeeds(2, 1)
		testenv.Check(t, owner.Free(fed))
		testenv.Check(t, owner.Free(private))
		synctest.Wait()
		wantFeeds(0, 0)
		signalBoth()
		wantFeeds(0, 0)
	})
}

func TestOnlyTheFirstSignalNeedsAnAnswerAndOnlyTheFirstFailureIsSent(t *testing.T) {
	runTables(t, []int{0}, func(t *testing.T, job *testpeer.Job, tables []*Table) {
		table, owner := tables[0], job.Peer(1)
		id := table.idOf(1, 7)
		owner.HoldCredit()
		first := table.Add(t.Context(), id, 1, nil, "")
		owner.ExpectItem(wire.CheckedSignal)
		if table.core.Succeeded(first) {
			t.Error("the first signal did not wait for its answer")
		}
		owner.ReleaseCredit()
		testenv.Check(t, table.core.WaitFor(t.Context(), first))
		if table.Add(t.Context(), id, 1, nil, "") != (event.ID{}) {
			t.Error("the second signal waits")
		}
		owner.Expect(wire.Signal)

		job.Rank(0).Do(func() {
			for range 3 {
				table.Refused(id, fault.New(fault.Invalid, "bad"))
			}
		})
		owner.Expect(wire.SignalFailed)
		owner.ExpectNothing()
	})
}

func TestAMalformedSignalBreaksTheLink(t *testing.T) {
	valid := Signal{Counter: 1, Sequence: 1, Feeder: 1}
	failure := event.AppendID(wire.AppendError(nil, fault.New(fault.Invalid, "bad")), event.ID{})
	for name, frame := range map[string]struct {
		kind wire.Kind
		body []byte
	}{
		"no amount":                {wire.Signal, valid.Append(nil)},
		"no sequence number":       {wire.Signal, (&Signal{Counter: 1}).Append(nil).Uint64(1)},
		"unknown role":             {wire.Signal, new(valid.As(Total + 1)).Append(nil).Uint64(1)},
		"no error":                 {wire.SignalFailed, event.AppendID(wire.AppendError(valid.Append(nil), nil), event.ID{})},
		"another feeder's failure": {wire.SignalFailed, append((&Signal{Counter: 1, Sequence: 1}).Append(nil), failure...)},
		"another feeder's signal":  {wire.Signal, (&Signal{Counter: 1, Sequence: 1}).Append(nil).Uint64(1)},
		"no counter":               {wire.CounterGone, nil},
	} {
		t.Run(name, func(t *testing.T) {
			runTables(t, []int{0}, func(t *testing.T, job *testpeer.Job, _ []*Table) {
				job.Peer(1).Send(frame.kind, frame.body)
				synctest.Wait()
				if job.Rank(0).Ledger.View(1).Failure == "" {
					t.Error("the frame was accepted")
				}
			})
		})
	}
}
