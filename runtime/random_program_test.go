package runtime

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/watchdog"
)

var (
	programSeeds = flag.Int("programs.seeds", 120, "how many random programs each of their tests runs")
	firstProgram = flag.Uint64("programs.first", 0, "the seed of the first")
)

// eachProgram calls test with a new job for each seed. The jobs' limits range from the smallest possible to the
// default.
func eachProgram(t *testing.T, leastRanks int, test func(t *testing.T, p *program, rng *rand.Rand, cpus int)) {
	shareCores(t)
	seeds := uint64(*programSeeds)
	if testing.Short() {
		seeds /= 4
	}
	for seed := *firstProgram; seed < *firstProgram+seeds && !t.Failed(); seed++ {
		rng := rand.New(rand.NewPCG(seed, 14))
		limit, cpus := []int{1, 1, 2, 3, 4, 6, 9, 17, 64, 32768}[rng.IntN(10)], 1+rng.IntN(3)
		s := spec{ranks: leastRanks + rng.IntN(5-leastRanks), args: fmt.Sprintf("-ll:inflight %d -ll:cpu %d -wd:timeout 20", limit, cpus)}
		simulate(t, s, func(t *testing.T, j *job) {
			defer func() {
				if t.Failed() {
					t.Logf("%d ranks with %s; repeat it with -programs.first %d -programs.seeds 1\n%s", s.ranks, s.args, seed, &j.stderr)
				}
			}()
			hung := time.AfterFunc(10*time.Minute, func() {
				panic(fmt.Sprintf("seed %d hangs, on %d ranks with %s:\n%s", seed, s.ranks, s.args, &j.stderr))
			})
			defer hung.Stop()
			test(t, &program{j: j}, rng, cpus)
		})
	}
}

// run runs the program, and calls then on each rank once that rank's main function has returned.
func (p *program) run(rng *rand.Rand, then func(*thread)) {
	seed := rng.Uint64()
	p.j.asProgram(func(rt *Runtime) error {
		s := &thread{program: p, ctx: bg, rt: rt, rng: rand.New(rand.NewPCG(seed, uint64(rt.Rank())))}
		s.main()
		then(s)
		return nil
	})
}

func TestRandomCorrectProgramsFinishUnderAnyLimit(t *testing.T) {
	refused := 0
	eachProgram(t, 1, func(t *testing.T, p *program, rng *rand.Rand, _ int) {
		p.gates = rng.IntN(3) == 0
		p.run(rng, func(s *thread) {
			// Tasks that nobody waited for may still be adding values.
			for checked := 0; s.rt.Rank() == 0; checked++ {
				p.mu.Lock()
				values := p.values
				p.mu.Unlock()
				if checked == len(values) {
					break
				}
				s.verify(values[checked])
			}
			p.note(s.rt.World().Barrier(bg))
			p.note(s.rt.Close())
		})
		if !p.firstRefusal.IsZero() {
			refused++
			if !p.provedAt.Equal(p.firstRefusal) {
				t.Errorf("a submit was refused at %v, but none had to be until %v", p.firstRefusal, p.provedAt)
			}
			p.errs = slices.DeleteFunc(p.errs, func(err error) bool { return errors.Is(err, ErrLimit) })
		}
		check(t, errors.Join(p.errs...))
		if printed := p.j.stderr.String(); printed != "" {
			t.Error("a correct program made the watchdog print")
		}
	})
	t.Logf("%d programs needed more room than they had", refused)
}

// A programMistake is a bug that one rank's main function has.
type programMistake struct {
	name string
	make func(s *thread, cpus int) (leaves bool)
	// The report must have one of the causes and all the phrases. If blamed is set, it must name that rank as a
	// culprit.
	causes  []watchdog.Cause
	phrases []string
	blamed  bool
}

func holdWorkers(ctx context.Context, rt *Runtime, workers int) error {
	if workers == 0 {
		return nil
	}
	return rt.Wait(bg, spawnFunc(ctx, rt, rt.Rank(), func(ctx context.Context, rt *Runtime) error { return holdWorkers(ctx, rt, workers-1) }))
}

var programMistakes = []programMistake{
	{"a forgotten trigger", func(s *thread, _ int) bool {
		s.verify(s.derive(s.pick(), s.rt.NewUserEvent("forgotten").Event()))
		return false
	}, []watchdog.Cause{watchdog.AppStalled}, []string{`"forgotten", from random_program_test.go`, "trigger or cancel it"}, true},
	{"a forgotten trigger in a task", func(s *thread, _ int) bool {
		s.note(s.rt.Wait(bg, s.spawn(func(task *thread) error { return task.rt.Wait(task.ctx, task.rt.NewUserEvent("forgotten").Event()) })))
		return false
	}, []watchdog.Cause{watchdog.AppStalled}, []string{`"forgotten", from random_program_test.go`}, false},
	{"a cycle", func(s *thread, _ int) bool {
		u := s.anyRank().NewUserEvent("knot")
		s.note(s.rt.Wait(bg, s.rt.Trigger(bg, u, After(s.derive(s.pick(), u.Event()).Ready))))
		return false
	}, []watchdog.Cause{watchdog.Deadlock}, []string{`"knot"`, "a cycle of 3 operations"}, true},
	{"a wait without the task's context", func(s *thread, cpus int) bool {
		s.note(holdWorkers(bg, s.rt, cpus+1))
		return false
	}, []watchdog.Cause{watchdog.AppStalled}, []string{"without passing its context"}, true},
	{"a collective out of turn", func(s *thread, _ int) bool {
		s.note(s.rt.World().Barrier(bg))
		return false
	}, []watchdog.Cause{watchdog.AppStalled}, []string{"called Barrier at random_program_test.go", "in the same order"}, true},
	{"an early return", func(*thread, int) bool { return true },
		[]watchdog.Cause{watchdog.AppStalled, watchdog.CollectiveMismatch}, []string{"called Close at", "its own error is the root cause"}, true},
	{"an Abort", func(s *thread, _ int) bool {
		s.note(s.rt.Abort(errors.New("no such file")))
		return true
	}, []watchdog.Cause{watchdog.Aborted}, []string{"called Abort at random_program_test.go", "no such file"}, true},
}

func TestRandomProgramsWithAMistakeEndInAReportThatNamesIt(t *testing.T) {
	eachProgram(t, 2, func(t *testing.T, p *program, rng *rand.Rand, cpus int) {
		mistake := programMistakes[rng.IntN(len(programMistakes))]
		p.mistake = func(s *thread) bool { return mistake.make(s, cpus) }
		p.culprit, p.faultPhase = rng.IntN(len(p.j.ranks)), rng.IntN(programPhases)
		p.run(rng, func(s *thread) { p.note(s.rt.Close()) })
		time.Sleep(time.Minute) // This lets tasks that were asleep at the verdict return.
		synctest.Wait()

		verdict, found := errors.AsType[*watchdog.Error](errors.Join(p.errs...))
		if !found || !slices.Contains(mistake.causes, verdict.Report.Cause) || mistake.blamed && !slices.Contains(verdict.Report.Culprits, p.culprit) {
			t.Fatalf("%s on rank %d ended in %v", mistake.name, p.culprit, verdict)
		}
		wantOneReport(t, p.j, strings.SplitN(verdict.Report.String(), "\n", 2)[0])
		wantPhrases(t, p.j.stderr.String(), mistake.phrases...)
	})
}
