package task

import (
	"slices"
	"testing"
)

func TestQueueOrder(t *testing.T) {
	mixed := []spec{{depth: 0}, {depth: 1}, {depth: 3}, {depth: 0}, {depth: 2}}
	for name, test := range map[string]struct {
		tasks                             []spec
		waiting, submitting, rootsAllowed int
		// want holds indexes of tasks.
		want []int
	}{
		"the oldest goes first":         {tasks: mixed, want: []int{0, 1, 2, 3, 4}},
		"the deepest, once many wait":   {tasks: mixed, waiting: depthFirstThreshold, want: []int{2, 4, 1, 0, 3}},
		"no root, once many submit":     {tasks: mixed, submitting: rootThrottleThreshold, want: []int{1, 2, 4}},
		"only the roots that are paced": {tasks: mixed, submitting: rootThrottleThreshold, rootsAllowed: 1, want: []int{0, 1, 2, 4}},
		"priority comes before age":     {tasks: []spec{{priority: -1}, {}, {priority: 1, depth: 1}}, want: []int{2, 1, 0}},
		"priority comes before depth": {
			tasks: []spec{{depth: 9}, {priority: 1, depth: 1}, {priority: 2}}, waiting: depthFirstThreshold, want: []int{2, 1, 0},
		},
	} {
		q := queue{rootsAllowed: test.rootsAllowed}
		var runs []*run
		for i, s := range test.tasks {
			runs = append(runs, &run{spec: s})
			q.push(runs[i])
		}
		var got []int
		for next := q.pop(test.waiting, test.submitting); next != nil; next = q.pop(test.waiting, test.submitting) {
			got = append(got, slices.Index(runs, next))
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: the order is %v, want %v", name, got, test.want)
		}
	}
}

func TestAStreamOfDeepTasksDoesNotStarveAnOldOne(t *testing.T) {
	var q queue
	old := &run{}
	q.push(old)
	for range oldestFirstPeriod {
		q.push(&run{spec: spec{depth: 5}})
		if next := q.pop(depthFirstThreshold, 0); next == old {
			return
		}
	}
	t.Error("the oldest task did not start")
}
