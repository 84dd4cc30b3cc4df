package runtime

import (
	"errors"
	"testing"
)

// A copy that arrives with the end of a barrier is read by a waiter, which then leaves
// without having returned its credit, and makes no further call.
func TestCrowdedRanksReturnTheCreditThatTheyWithhold(t *testing.T) {
	for _, nodes := range []int{1, 3} {
		j := newJob(t, spec{ranks: 3, nodes: nodes, args: "-wd:journal off -level net=error", adjust: func(rank int, env *environment) {
			unmappable(rank, env)
			env.cores.Count, env.ownsProcess = 1, true
		}})
		for round := range uint64(50) {
			src, dst := j.filled(0, round, 7200), j.zeros(1+int(round%2), 7200)
			j.all(func(rt *Runtime) error {
				if err := rt.World().Barrier(bg); err != nil || rt.Rank() != 0 {
					return err
				}
				return rt.Wait(bg, rt.Copy(bg, dst, src))
			})
			j.want(dst, noise(round, 7200))
		}
		check(t, errors.Join(j.close()...))
	}
}
