package progress

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestHandoffsRunInOrderOnceTheLockIsFree(t *testing.T) {
	n := NewNode(link.Config{}, Config{})
	var ran []int
	note := func(i int) { n.Locked(func(error) { ran = append(ran, i) })(nil) }
	note(1)
	n.Lock()
	note(2)
	// This one arrives while the others are being run.
	n.Locked(func(error) { note(4) })(nil)
	note(3)
	if !slices.Equal(ran, []int{1}) {
		t.Errorf("%v ran before the lock was released", ran)
	}
	n.FlushAndUnlock()
	if !slices.Equal(ran, []int{1, 2, 3, 4}) {
		t.Errorf("%v ran", ran)
	}
}

// There is no driver here, so a handoff that nobody runs is a deadlock, which synctest reports.
func TestNoHandoffIsLostAmongWaitersAndLockers(t *testing.T) {
	testenv.Bubble(t, func(*testing.T) {
		n := NewNode(link.Config{}, Config{})
		var all sync.WaitGroup
		for range 3 {
			all.Go(func() {
				var w Waiter
				signal := n.Locked(func(error) { n.Signal(&w) })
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
