package runtime

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/watchdog"
)

func TestRealmCommandLine(t *testing.T) {
	t.Setenv("SLUICE_ARGS", "-gex:obsize 8k -gex:obcount 5 -logfile "+t.TempDir()+"/log")
	args := strings.Fields("-ll:force_kthreads -lg:inorder 1 -gex:obcount 160 -gex:bindcuda 0 -level dma=1,xplan=1,gpudma=1 input.dat")
	rt := must(Init(bg, args, BufferSize(64<<10), BufferCount(3), Option{}))
	if pool := rt.Stats().Pool; pool.Count != 160 || pool.BufferBytes != 8<<10 || rt.Rank() != 0 || rt.Size() != 1 {
		t.Errorf("rank %d of %d has the pool %+v", rt.Rank(), rt.Size(), pool)
	}
	if got := rt.Args(); !slices.Equal(got, []string{"-lg:inorder", "1", "input.dat"}) {
		t.Errorf("left %q for the application", got)
	}
	check(t, rt.Close())
}

func TestEveryOptionIsItsFlag(t *testing.T) {
	for flag, option := range map[string]Option{
		"-gex:obcount 3": BufferCount(3), "-gex:obsize 8k": BufferSize(8192), "-gex:reclaim 0": Reclaim(false),
		"-gex:bindcuda 0": BindCUDA(false), "-gex:batch 0": Batch(false), "-gex:cksum 1": Checksum(true),
		"-ll:cpu 3": CPUs(3), "-ll:gpu 2": GPUs(2), "-ll:gpu_ids 1,3": GPUIDs(1, 3), "-ll:csize 2": HostLimit(2 << 20),
		"-ll:fsize 2": GPULimit(2 << 20), "-ll:networks tcp": Networks("tcp"), "-ll:inflight 9": InFlight(9),
		"-ll:interfaces ib*,^ib1": Interfaces("ib*", "^ib1"), "-ll:tls 1": TLS(true), "-ll:ports 7000-7099": Ports(7000, 7099),
		"-level dma=1": LogLevels("dma=debug"), "-logfile x": LogFile("x"), "-wd:warn 1": WarnAfter(time.Second),
		"-wd:timeout 2": StallTimeout(2 * time.Second), "-wd:action error": VerdictAction(ActionError), "-wd:report x": ReportFile("x"),
		"-wd:idle 3": IdleTimeout(3 * time.Second), "-wd:journal x": Journal("x"),
	} {
		base := options{Settings: flags.Defaults()}
		check(t, option.apply(&base))
		got, want := must(flags.Parse(base.Settings, "", nil)), must(flags.Parse(flags.Defaults(), flag, nil))
		if fmt.Sprint(got.Settings) != fmt.Sprint(want.Settings) || fmt.Sprint(got.Settings) == fmt.Sprint(flags.Defaults()) {
			t.Errorf("%s gives %+v, and its option %+v", flag, want, got)
		}
	}
}

func TestBadSettings(t *testing.T) {
	only := func(_ *Runtime, err error) error { return err }
	for phrase, err := range map[string]error{
		"did you mean -gex:obcount": only(Init(bg, []string{"-gex:obcuont", "1"})),
		"-gex:obsize":               only(Init(bg, nil, BufferSize(1))),
		"loud":                      only(Init(bg, nil, LogLevels("dma=loud"))),
		"/no/such/folder":           only(Init(bg, nil, LogFile("/no/such/folder/log"))),
	} {
		if wantError(t, err, ErrUsage, phrase); ExitStatus(err) != 2 {
			t.Errorf("%v gives status %d", err, ExitStatus(err))
		}
	}
	_, errs := tryJob(t, spec{ranks: 2, nodes: 2, args: "-ll:networks shm"})
	wantError(t, errs[0], ErrUsage, "ranks 0 and 1 have no network in common")
	t.Setenv("SLUICE_RANK", "5")
	t.Setenv("SLUICE_SIZE", "2")
	wantError(t, only(Init(bg, nil)), ErrUsage, "SLUICE_RANK")
}

func TestRankThatFailsToStartIsNamed(t *testing.T) {
	_, errs := tryJob(t, spec{ranks: 3, adjust: func(rank int, env *environment) {
		if rank == 1 {
			env.args = "-gex:obcount lots"
		}
	}})
	wantPhrases(t, fmt.Sprint(errs[0]), "cannot join the job", "rank 1")
}

func TestRanksMayDifferInTheirSettings(t *testing.T) {
	j := newJob(t, spec{ranks: 3, nodes: 2, adjust: func(rank int, env *environment) {
		env.args = []string{"-gex:obsize 4k -gex:cksum 1", "-gex:obsize 1m -ll:networks tcp", "-gex:batch 0"}[rank]
	}})
	check(t, errors.Join(j.allToAll(20_000, false)...))
}

func TestNothingOutlivesClose(t *testing.T) {
	cuda := gputest.Library(t)
	cycle := func() {
		j := newJob(t, spec{ranks: 4, nodes: 2, cuda: cuda})
		check(t, errors.Join(slices.Concat(j.allToAll(1<<20, false), j.allToAll(7200, true), j.close())...))
		tryJob(t, spec{ranks: 2, nodes: 2, args: "-ll:networks shm"})
	}
	// The first use starts what the process keeps, such as Go's own poller.
	cycle()
	before := takeCensus()
	cycle()
	if after := takeCensus(); after != before || after.mappings != 0 {
		t.Errorf("before: %+v, after: %+v", before, after)
	}
	if live := gputest.Attach(t, cuda).Counts().Live; live != (gputest.Live{}) {
		t.Errorf("the driver did not get everything back: %+v", live)
	}
}

func TestCloseFinishesSlowThirdPartyCopies(t *testing.T) {
	simulate(t, spec{ranks: 3}, func(t *testing.T, j *job) {
		src, via, dst := j.filled(0, 1, 1<<20), j.zeros(1, 1<<20), j.zeros(0, 1<<20)
		j.data[1].Hold(true)
		rt := j.ranks[2]
		last := rt.Copy(bg, dst, via, After(rt.Copy(bg, via, src)))
		var early sync.WaitGroup
		early.Go(func() { check(t, rt.Close()) })
		early.Go(func() { check(t, j.ranks[1].Close()) })
		time.Sleep(5 * time.Second)
		j.data[1].Hold(false)
		check(t, j.ranks[0].Wait(bg, last))
		j.want(dst, noise(1, 1<<20))
		check(t, j.ranks[0].Close())
		early.Wait()
	})
}

func TestCloseAfterAPeerIsKilledMidCopy(t *testing.T) {
	for _, args := range []string{"", "-gex:reclaim 0", "-wd:action error"} {
		simulate(t, spec{ranks: 3, args: args, adjust: victim(1)}, func(t *testing.T, j *job) {
			defer j.abandon()
			check(t, errors.Join(j.allToAll(8, false)...))
			j.hold(1, true)
			for _, rank := range []int{0, 2} {
				for range 50 {
					j.ranks[rank].Copy(bg, j.zeros(1, 7200), j.zeros(0, 7200))
				}
			}
			if time.Sleep(time.Second); j.ranks[0].Stats().Pool.InUse == 0 {
				t.Error("no buffer is stuck behind the full link")
			}
			j.kill(1)
			began := time.Now()
			var survivors sync.WaitGroup
			for _, rank := range []int{0, 2} {
				survivors.Go(func() { verdictOf(t, j.ranks[rank].Close(), watchdog.PeerLost) })
			}
			survivors.Wait()
			if took := time.Since(began); took > 2*time.Second {
				t.Errorf("Close took %v", took)
			}
		})
	}
}

func TestCloseIsBoundedWhenAPeerIsStopped(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-wd:action error", adjust: victim(1)}, func(t *testing.T, j *job) {
		defer j.abandon()
		check(t, errors.Join(j.allToAll(8, false)...))
		j.hold(1, true)
		rt := j.ranks[0]
		err := rt.Wait(bg, rt.Copy(bg, j.zeros(1, 8), j.zeros(0, 8)))
		// This waits for memory that will never be safe.
		rt.Copy(bg, j.zeros(0, 8), j.zeros(0, 8), After(MemorySafe(err)))
		verdictOf(t, rt.Close(), watchdog.PeerStalled)
	})
}

func TestCloseReturnsTheFirstFailureThatNobodySaw(t *testing.T) {
	j := newJob(t, spec{ranks: 2})
	rt, region := j.ranks[0], j.zeros(0, 8)
	seen := rt.Copy(bg, region, dma.Region{}, Label("seen"))
	rt.Copy(bg, region, dma.Region{}, Label("first"))
	rt.Copy(bg, region, dma.Region{}, Label("second"))
	wantError(t, j.ranks[1].Wait(bg, seen), ErrHandle)
	errs := j.close()
	wantError(t, errs[0], ErrHandle, `"first"`)
	check(t, errs[1])
	wantError(t, rt.Close(), ErrHandle, `"first"`)
}

func TestCallsThatRaceWithCloseFailCleanly(t *testing.T) {
	j := newJob(t, spec{ranks: 2})
	rt, src, dst := j.ranks[0], j.zeros(0, 1<<20), j.zeros(1, 1<<20)
	var users, started sync.WaitGroup
	for _, use := range []func() error{
		func() error { return rt.Wait(bg, rt.Copy(bg, span(dst, 0, 8), span(src, 0, 8))) },
		func() error { return rt.Wait(bg, rt.Copy(bg, dst, src)) },
		func() error {
			r, err := Alloc[byte](rt, rt.HostMemory(), 8)
			if err != nil {
				return err
			}
			return rt.Free(r)
		},
	} {
		started.Add(1)
		users.Go(func() {
			err := use()
			for started.Done(); err == nil; {
				err = use()
			}
			if !errors.Is(err, ErrClosed) {
				t.Errorf("got %v, want ErrClosed", err)
			}
		})
	}
	started.Wait()
	for _, err := range j.close() {
		// A refusal that its caller has yet to see counts as unobserved.
		if err != nil {
			wantError(t, err, ErrClosed)
		}
	}
	users.Wait()
	wantError(t, rt.World().Barrier(bg), ErrClosed)
}
