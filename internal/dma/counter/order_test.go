package counter

import (
	"math/rand/v2"
	"testing"

	"github.com/sluice/sluice/internal/core/event"
)

func TestSignalsAreCountedInOrderHoweverTheyArrive(t *testing.T) {
	type arrival struct {
		Signal
		amount uint64
	}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		const operations = 30
		var arrivals []arrival
		// missing and amounts are the model, by sequence number.
		var missing, amounts [operations + 2]uint64
		for sequence := uint64(1); sequence <= operations; sequence++ {
			s, n := Signal{Counter: 1, Sequence: sequence}, random.Uint64N(4)
			if random.IntN(2) == 0 {
				arrivals, missing[sequence], amounts[sequence] = append(arrivals, arrival{s, n}), 1, n
				continue
			}
			arrivals, missing[sequence], amounts[sequence] = append(arrivals, arrival{s.As(Total), n}), n+1, 1
			for range n {
				arrivals = append(arrivals, arrival{s.As(Piece), 1})
			}
		}
		missing[operations+1] = 1
		random.Shuffle(len(arrivals), func(i, j int) { arrivals[i], arrivals[j] = arrivals[j], arrivals[i] })

		var o order
		var got, want uint64
		next := 1
		for _, a := range arrivals {
			got += o.arrive(&a.Signal, a.amount)
			missing[a.Sequence]--
			for ; missing[next] == 0; next++ {
				want += amounts[next]
			}
			if got != want {
				t.Fatalf("seed %d: after %+v the count is %d, want %d", seed, a, got, want)
			}
		}
		if left := len(o.early) + len(o.firstOf) + len(o.pieces); left != 0 {
			t.Fatalf("seed %d: %d entries are left", seed, left)
		}
	}
}

func TestSignalsBehindAGapTakeOneEntry(t *testing.T) {
	var o order
	for sequence := uint64(2); sequence <= 1000; sequence++ {
		o.arrive(&Signal{Sequence: sequence}, 1)
	}
	if len(o.early) != 1 || len(o.firstOf) != 1 {
		t.Errorf("the maps have %d and %d entries", len(o.early), len(o.firstOf))
	}
	if got := o.arrive(&Signal{Sequence: 1}, 1); got != 1000 {
		t.Errorf("closing the gap added %d", got)
	}
}

func TestTheLowestFailureTakesEffectAfterTheSignalsBeforeIt(t *testing.T) {
	var o order
	lowest := new(event.Failure)
	o.fail(5, new(event.Failure))
	o.fail(3, lowest)
	o.fail(4, new(event.Failure))
	o.arrive(&Signal{Sequence: 2}, 1)
	if o.stopped() {
		t.Error("the failure has overtaken the first signal")
	}
	o.arrive(&Signal{Sequence: 1}, 1)
	if !o.stopped() || o.failure != lowest {
		t.Errorf("stopped is %v, at number %d", o.stopped(), o.failedAt)
	}
}
