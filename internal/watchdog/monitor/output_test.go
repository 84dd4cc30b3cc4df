package monitor

import (
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

func TestQueueKeepsTheLatestOfEachKind(t *testing.T) {
	var q queue
	q.put(message{CloseNotice: true})
	for i := range 1000 {
		q.put(message{Ping: &ping{}})
		q.put(message{Pong: &pong{Link: snapshot.Link{Peer: i}}})
		q.put(message{State: &watchdog.State{}})
		q.put(message{Answer: &answer{Inquiry: i}})
	}
	q.put(message{Answer: &answer{Inquiry: 5}})
	if len(q) != 5 || !q[0].CloseNotice || q[2].Pong.Link.Peer != 999 || q[4].Answer.Inquiry != 999 {
		t.Errorf("the queue holds %+v", q)
	}
}

func TestRelayIsBoundedAndKeepsVerdictsThatCannotRecur(t *testing.T) {
	r := relay{acknowledged: map[int]int{}}
	r.add(&verdict{Report: &watchdog.Report{Cause: watchdog.PeerLost}})
	for range 3 * keptRecurring {
		r.add(&verdict{Report: &watchdog.Report{Cause: watchdog.Deadlock}})
	}
	r.acknowledged[2] = r.count - 3
	for rank, want := range map[int]int{1: 1 + keptRecurring, 2: 3} {
		c := &conn{rank: rank}
		r.catchUp(c)
		sent, _ := c.outbox.take()
		inOrder := slices.IsSortedFunc(sent, func(a, b message) int { return a.Sequence - b.Sequence })
		if len(sent) != want || !inOrder || sent[want-1].Sequence != r.count || (sent[0].Sequence == 1) != (rank == 1) {
			t.Errorf("rank %d was sent %d verdicts from number %d on, want %d", rank, len(sent), sent[0].Sequence, want)
		}
	}
}
