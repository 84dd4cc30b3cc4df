package progress

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestCompletionsRunInOrderOnceTheLockIsFree(t *testing.T) {
	n := NewNode(link.Config{}, Config{})
	var ran []int
	record := func(i int) { n.QueueUnderLock(func(error) { ran = append(ran, i) })(nil) }
	record(1)
	n.Lock()
	record(2)
	// This one arrives while the others are being run.
	n.QueueUnderLock(func(error) { record(4) })(nil)
	record(3)
	if !slices.Equal(ran, []int{1}) {
		t.Errorf("%v ran before the lock was released", ran)
	}
	n.FlushAndUnlock()
	if !slices.Equal(ran, []int{1, 2, 3, 4}) {
		t.Errorf("%v ran", ran)
	}
}

func TestLockRunsNoCompletion(t *testing.T) {
	n := NewNode(link.Config{}, Config{})
	ran := false
	// The completion is left for a goroutine that is between two polls.
	n.completions.polling.Add(1)
	n.QueueUnderLock(func(error) { ran = true })(nil)
	n.Lock()
	defer n.FlushAndUnlock()
	if ran {
		t.Fatal("it ran before RunCompletions")
	}
	n.RunCompletions()
	if !ran {
		t.Error("RunCompletions did not run it")
	}
}

// There is no poller here, so a completion that is lost is a deadlock, which synctest reports.
func TestNoCompletionIsLostAmongWaitersAndLockers(t *testing.T) {
	testenv.Bubble(t, func(*testing.T) {
		n := NewNode(link.Config{}, Config{})
		var all sync.WaitGroup
		for range 3 {
			all.Go(func() {
				var w Waiter
				signal := n.QueueUnderLock(func(error) { n.Signal(&w) })
				for range 2000 {
					all.Go(func() { signal(nil) })
					n.Lock()
					n.Await(context.Background(), &w)
					n.FlushAndUnlock()
				}
			})
		}
		all.Wait()
	})
}
