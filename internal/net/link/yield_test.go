package link_test

import (
	"testing"

	"github.com/sluice/sluice/internal/net/link"
)

func TestSmallItemsOvertakeThoseThatYieldUpToTheirSize(t *testing.T) {
	run(t, smallLink, func(s *script) {
		begun, ordinary, first, second := newSource(50_000), newSource(50_001), newSource(50_002), newSource(5000)
		for _, src := range []*source{begun, first, second} {
			src.item.Yields, src.item.Direct = true, true
		}
		s.Peer(1).Dial()
		early, small, late, large := newSource(8), newSource(3000), newSource(3001), newSource(link.DirectBytes)
		s.send(1, begun)
		s.send(1, early, ordinary, first, second, small, late)
		last := newSource(50_003)
		last.item.Yields = true
		s.send(1, last, large)
		for number, src := range []*source{begun, early, ordinary, small, first, second, late, last, large} {
			s.expectWhole(1, src)
			if src.number != uint64(number) {
				t.Errorf("the entry of item %d has the number %d", number, src.number)
			}
		}
	})
}
