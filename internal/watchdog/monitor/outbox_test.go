package monitor

import (
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

func TestQueueKeepsTheLatestOnEachSubject(t *testing.T) {
	var q queue
	q.put(message{Farewell: true})
	for i := range 1000 {
		q.put(message{Ping: &ping{}})
		q.put(message{Pong: &snapshot.Link{Peer: i}, State: &watchdog.State{}})
		q.put(message{State: &watchdog.State{}})
		q.put(message{Testimony: &testimony{Inquiry: i}})
	}
	q.put(message{Testimony: &testimony{Inquiry: 5}})
	if len(q) != 5 || !q[0].Farewell || q[2].Pong.Peer != 999 || q[4].Testimony.Inquiry != 999 {
		t.Errorf("the queue holds %+v", q)
	}
}

func TestRelayIsBoundedAndKeepsVerdictsThatCannotRecur(t *testing.T) {
	r := relay{acknowledged: map[int]int{}}
	r.add(&verdict{Report: &watchdog.Report{Cause: watchdog.PeerLost}})
	for range 3 * recurringVerdicts {
		r.add(&verdict{Report: &watchdog.Report{Cause: watchdog.Deadlock}})
	}
	r.acknowledged[2] = r.count - 3
	for rank, want := range map[int]int{1: 1 + recurringVerdicts, 2: 3} {
		l := &line{rank: rank}
		r.catchUp(l)
		sent, _ := l.outbox.take()
		inOrder := slices.IsSortedFunc(sent, func(a, b message) int { return a.Sequence - b.Sequence })
		if len(sent) != want || !inOrder || sent[want-1].Sequence != r.count || (sent[0].Sequence == 1) != (rank == 1) {
			t.Errorf("rank %d was sent %d verdicts from number %d on, want %d", rank, len(sent), sent[0].Sequence, want)
		}
	}
}
