package fifo

import (
	"cmp"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestRankedIsAStableSort(t *testing.T) {
	type member struct {
		key           Key
		ranked, plain Link[*member]
	}
	rapid.Check(t, func(t *rapid.T) {
		var (
			ranked Ranked[*member]
			list   List[*member]
			model  []*member
		)
		for range 100 {
			if len(model) == 0 || rapid.IntRange(0, 2).Draw(t, "step") > 0 {
				m := &member{key: Key{rapid.Int64Range(-1, 1).Draw(t, "major"), rapid.Int64Range(0, 2).Draw(t, "minor")}}
				ranked.Push(m.key, &m.ranked, m)
				list.Push(&m.plain, m)
				model = append(model, m)
			} else {
				at := rapid.IntRange(0, len(model)-1).Draw(t, "leaver")
				m := model[at]
				ranked.Remove(m.key, &m.ranked)
				list.Remove(&m.plain)
				model = slices.Delete(model, at, at+1)
			}
			if !slices.Equal(list.Values(), model) || ranked.Empty() != (len(model) == 0) {
				t.Fatal("the list differs from its model")
			}
			if len(model) > 0 && ranked.First() != slices.MaxFunc(model, func(a, b *member) int {
				return cmp.Or(cmp.Compare(a.key.Major, b.key.Major), cmp.Compare(a.key.Minor, b.key.Minor))
			}) {
				t.Fatal("the wrong member comes first")
			}
		}
	})
}
