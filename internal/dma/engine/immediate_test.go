package engine

import (
	"testing"

	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestContiguousCopyBetweenUnlikeShapesNeedsNoPins(t *testing.T) {
	runScript(t, []int{0}, false, func(t *testing.T, s *script) {
		r, data := s.ranks[0], testBytes(64)
		row, err := r.Alloc(r.HostMemory(), byteElement, []int{1, len(data)})
		testenv.Check(t, err)
		id := r.Copy(t.Context(), &row, r.holding(data), nil, Tag{})
		if moves, _ := r.Space.Moves(); moves != 1 || id != (event.ID{}) {
			t.Errorf("the copy made %d moves and has the event %v, want one move and no event", moves, id)
		}
		r.expectContents(&row, data)
	})
}
