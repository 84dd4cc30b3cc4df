package detect

import (
	"slices"
	"testing"

	"github.com/sluice/sluice/watchdog"
)

// Work that grows with the cube of the ranks would keep these reports from being composed for minutes.
func TestUnmatchedMessagesOfALargeJob(t *testing.T) {
	const ranks = 4096
	receive := func(wait watchdog.Wait, from, to int) watchdog.Operation {
		return watchdog.Operation{Kind: "receive", Wait: wait, Message: &watchdog.Message{From: from, To: to}}
	}
	send := func(from, to int) watchdog.Operation {
		return watchdog.Operation{Kind: "send", Wait: watchdog.WaitReceiver, Message: &watchdog.Message{From: from, To: to, Tag: 1}}
	}
	compose := func(opsOf func(rank int) []watchdog.Operation) *watchdog.Report {
		ops := make([][]watchdog.Operation, ranks)
		for rank := range ops {
			ops[rank] = opsOf(rank)
		}
		snapshots := stillJob(ops...)
		for rank := range snapshots {
			snapshots[rank].Waits.Endless = min(len(ops[rank]), 1)
		}
		return standstillOf(snapshots)
	}

	wantReport(t, compose(func(rank int) []watchdog.Operation {
		if rank == 7 {
			return nil
		}
		return []watchdog.Operation{receive(watchdog.WaitRequest, watchdog.Any, rank)}
	}), watchdog.AppStalled, []int{7})

	// Each rank waits for the next, and the last two wait for each other.
	wantReport(t, compose(func(rank int) []watchdog.Operation {
		from := rank + 1
		if from == ranks {
			from = rank - 1
		}
		return []watchdog.Operation{receive(watchdog.WaitSender, from, rank)}
	}), watchdog.AppStalled, []int{ranks - 2, ranks - 1}, "must call Send before it waits")

	// All ranks exchange halos in a ring, with different tags at the two ends.
	everyone := make([]int, ranks)
	for rank := range everyone {
		everyone[rank] = rank
	}
	wantReport(t, compose(func(rank int) []watchdog.Operation {
		return slices.Repeat([]watchdog.Operation{receive(watchdog.WaitSender, (rank+ranks-1)%ranks, rank), send(rank, (rank+1)%ranks)}, 4)
	}), watchdog.AppStalled, everyone, "differs only in its tag")
}

func TestListeningReceivesDoNotDisplaceTheOneWithAWrongTag(t *testing.T) {
	listening := watchdog.Operation{Kind: "receive", Wait: watchdog.WaitRequest, Message: &watchdog.Message{From: watchdog.Any, Tag: 5}}
	expected := watchdog.Operation{Kind: "receive", Wait: watchdog.WaitSender, Message: &watchdog.Message{From: 1, Tag: 7}}
	send := watchdog.Operation{Kind: "send", Wait: watchdog.WaitReceiver, Message: &watchdog.Message{From: 1, Tag: 8}}
	snapshots := stillJob([]watchdog.Operation{listening, listening, listening, expected}, []watchdog.Operation{send})
	snapshots[0].Waits.Endless = 1
	wantReport(t, standstillOf(snapshots), watchdog.AppStalled, []int{1}, "with tag 7 differs only in its tag")
}
