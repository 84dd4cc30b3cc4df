package progress_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/core/progress"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testpeer"
)

type funcJob struct{ run, done func() }

func (j funcJob) Run()  { j.run() }
func (j funcJob) Done() { j.done() }

func TestJobsRunInOrderWithoutTheLockAndWithPollsBetweenThem(t *testing.T) {
	testpeer.Run(t, testpeer.Config{}, func(t *testing.T, job *testpeer.Job) {
		rank, release := job.Rank(0), make(chan struct{})
		var log []string
		rank.Node.Handle(wire.Done, func(*link.Peer, []byte) error {
			log = append(log, "frame")
			return nil
		})
		job.Start()
		job.Peer(1).Dial()
		// Nothing waits, so the background poller must wake up for them.
		rank.Do(func() {
			for i := range 3 {
				rank.Node.Defer(funcJob{func() { <-release }, func() { log = append(log, fmt.Sprint("job ", i)) }})
			}
		})
		release <- struct{}{}
		job.Peer(1).Send(wire.Done, nil)
		rank.Do(func() { log = append(log, "lock") })
		release <- struct{}{}
		release <- struct{}{}
		job.Settle()
		rank.Do(func() {
			if want := []string{"job 0", "lock", "job 1", "frame", "job 2"}; !slices.Equal(log, want) {
				t.Errorf("the order was %q, want %q", log, want)
			}
		})
	})
}

func TestAWaiterRunsAChainOfJobsThatEndsItsWait(t *testing.T) {
	testpeer.Run(t, testpeer.Config{}, func(t *testing.T, job *testpeer.Job) {
		node, w, runs := job.Rank(0).Node, new(progress.Waiter), 0
		var next funcJob
		next = funcJob{func() { runs++ }, func() {
			if runs < 1000 {
				node.Defer(next)
			} else {
				node.Signal(w)
			}
		}}
		job.Start()
		expect(t, job.Go(func() error {
			node.Lock()
			defer node.FlushAndUnlock()
			node.Defer(next)
			if !node.Await(t.Context(), w) || runs != 1000 {
				return errNotSignalled
			}
			return nil
		}), nil)
	})
}
