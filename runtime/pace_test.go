package runtime

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/job/networks"
	"github.com/sluice/sluice/internal/net/transport"
)

type countingEndpoint struct {
	transport.Endpoint
	dials *atomic.Int32
}

func (e countingEndpoint) Dial(ctx context.Context, addr string) (transport.Stream, error) {
	e.dials.Add(1)
	return e.Endpoint.Dial(ctx, addr)
}

func TestWatchdogOfACrowdedMachineAsksFewRanksAtATime(t *testing.T) {
	const ranks, lifelines = 40, 2
	var dials [ranks]atomic.Int32
	crowd := func(rank int, env *environment) {
		listen := env.listen
		env.cores.Count, env.listen = 1, func(config networks.Config) (networks.Listeners, error) {
			l, err := listen(config)
			l.Watchdog = countingEndpoint{l.Watchdog, &dials[rank]}
			return l, err
		}
	}
	simulate(t, spec{ranks: ranks, args: "-gex:obcount 1 -gex:obsize 4k", adjust: crowd}, func(t *testing.T, j *job) {
		time.Sleep(10 * time.Second)
		for rank := range dials {
			if n := dials[rank].Load(); n != 1+lifelines {
				t.Errorf("idle, rank %d has dialed %d others", rank, n)
			}
		}
		var tasks []Event
		for rank := range ranks {
			tasks = append(tasks, spawnFunc(bg, j.ranks[0], rank, func(context.Context, *Runtime) error {
				time.Sleep(40 * time.Second)
				return nil
			}))
		}
		time.Sleep(2 * time.Second)
		soon := dials[0].Load() - lifelines
		if check(t, j.ranks[0].Wait(bg, tasks...)); soon < 8 || soon > 12 || dials[0].Load() != ranks-1+lifelines {
			t.Errorf("waiting on all, rank 0 asked %d ranks at first and %d in the end", soon, dials[0].Load()-lifelines)
		}
	})
}
