package fifo

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestQueueIsLikeASlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var q Queue[int]
		var want []int
		t.Repeat(map[string]func(*rapid.T){
			"push": func(t *rapid.T) {
				for _, v := range rapid.SliceOf(rapid.Int()).Draw(t, "values") {
					q.Push(v)
					want = append(want, v)
				}
			},
			"pop": func(t *rapid.T) {
				for range rapid.IntRange(0, len(want)).Draw(t, "n") {
					if v := q.Pop(); v != want[0] {
						t.Fatalf("popped %d, want %d", v, want[0])
					}
					want = want[1:]
				}
			},
			"delete": func(t *rapid.T) {
				divisor := rapid.IntRange(1, 5).Draw(t, "divisor")
				remove := func(v int) bool { return v%divisor == 0 }
				q.DeleteFunc(remove)
				want = slices.DeleteFunc(want, remove)
			},
			"": func(t *rapid.T) {
				got := make([]int, q.Len())
				for i := range got {
					got[i] = q.At(i)
				}
				if !slices.Equal(got, want) {
					t.Fatalf("queue holds %v, want %v", got, want)
				}
			},
		})
	})
}

func TestPopFromEmptyQueuePanics(t *testing.T) {
	var q Queue[int]
	q.Push(1)
	q.Pop()
	defer func() { _ = recover() }()
	t.Errorf("popped %d", q.Pop())
}

func TestFreeListRecycles(t *testing.T) {
	var l FreeList[int]
	first := l.Get()
	*first = 7
	l.Put(first)
	if again, fresh := l.Get(), l.Get(); again != first || *again != 7 || *fresh != 0 {
		t.Errorf("got %d and then %d", *again, *fresh)
	}
}
