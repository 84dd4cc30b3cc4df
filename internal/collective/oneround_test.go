package collective

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/net/wire"
)

func TestTheOneRoundCombinesInTheUsualOrder(t *testing.T) {
	for size := 3; size <= 6; size++ {
		runScript(t, size, func(t *testing.T, s *script) {
			s.oversubscribed = true
			values := strings.Split("abcdef"[:size], "")
			expectResult(combinations[size], s.callAll(values...)...)
			for rank := 1; rank < size; rank++ {
				if steps := s.Relay(rank, 0).Delivered(wire.Step); steps != 1 {
					t.Errorf("of %d ranks, rank %d sent rank 0 %d steps, want one", size, rank, steps)
				}
			}

			// One value that is too long makes every member go on to the usual rounds.
			values[1] = strings.Repeat("b", maxOneRoundBytes+1)
			expectResult(strings.Replace(combinations[size], "b", values[1], 1), s.callAll(values...)...)
		})
	}
}
