package runtime

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/internal/net/wire"
)

func TestRealmCommandLineIsAccepted(t *testing.T) {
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

func TestEveryOptionMatchesItsFlag(t *testing.T) {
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

func TestBadSettingsAreUsageErrors(t *testing.T) {
	for phrase, err := range map[string]error{
		"did you mean -gex:obcount": errorOf(Init(bg, []string{"-gex:obcuont", "1"})),
		"-gex:obsize":               errorOf(Init(bg, nil, BufferSize(1))),
		"loud":                      errorOf(Init(bg, nil, LogLevels("dma=loud"))),
		"/no/such/folder":           errorOf(Init(bg, nil, LogFile("/no/such/folder/log"))),
	} {
		wantError(t, err, ErrUsage, phrase)
		if ExitStatus(err) != 2 {
			t.Errorf("%v gives status %d", err, ExitStatus(err))
		}
	}
	_, errs := tryJob(t, spec{ranks: 2, nodes: 2, args: "-ll:networks shm"})
	wantError(t, errs[0], ErrUsage, "ranks 0 and 1 have no network in common")
	t.Setenv("SLUICE_RANK", "5")
	t.Setenv("SLUICE_SIZE", "2")
	wantError(t, errorOf(Init(bg, nil)), ErrUsage, "SLUICE_RANK")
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

func TestInitCanUseTheApplicationsAllGather(t *testing.T) {
	// With Rendezvous, Init ignores the launcher's variables, even invalid ones.
	t.Setenv("SLUICE_RANK", "nonsense")
	j := &job{t: t, ranks: make([]*Runtime, 3)}
	gather := rendezvous.InProcess(len(j.ranks), 1)
	check(t, errors.Join(j.each(func(rank int) (err error) {
		j.ranks[rank], err = Init(bg, nil, Interfaces("lo"), GPUs(0), Networks("tcp"),
			Rendezvous(rank, len(j.ranks), func(ctx context.Context, own, all []byte) error {
				parts, err := gather[rank].Launcher.Exchange(ctx, own, false)
				copy(all, bytes.Join(parts, nil))
				return err
			}))
		return err
	})...))
	check(t, errors.Join(append(j.allToAll(7200, false), j.close()...)...))

	_, err := Init(bg, nil, Rendezvous(2, 2, nil))
	wantError(t, err, ErrUsage, "Rendezvous has rank 2 of 2")
	_, err = Init(bg, nil, Interfaces("lo"), Rendezvous(1, 2, func(context.Context, []byte, []byte) error { return io.EOF }))
	wantError(t, err, io.EOF, "the application's all-gather")
	_, err = Init(bg, nil, Interfaces("lo"), Rendezvous(1, 2, func(context.Context, []byte, []byte) error { return nil }))
	wantPhrases(t, fmt.Sprint(err), "all-gather did not pass on what rank 0 gave it")
}

// An alteringLauncher changes the membership record that a rank publishes.
type alteringLauncher struct {
	rendezvous.Launcher
	change func(member []byte)
}

func (f alteringLauncher) Exchange(ctx context.Context, member []byte, outlives bool) ([][]byte, error) {
	f.change(member)
	return f.Launcher.Exchange(ctx, member, outlives)
}

func TestRanksThatCannotAgreeAreNamedWithBothValues(t *testing.T) {
	for want, change := range map[string]func(*environment){
		"rank 0 has -ll:tls false and rank 1 has true": func(env *environment) { env.args = "-ll:tls 1" },
		fmt.Sprintf("rank 0 speaks protocol %d and rank 1 speaks 9", wire.Version): func(env *environment) {
			env.job.Launcher = alteringLauncher{env.job.Launcher, func(member []byte) { member[0] = 9 }}
		},
		"listens only on 127.0.0.1, where rank 1 cannot reach it": func(env *environment) { env.bootID = "another" },
	} {
		_, errs := tryJob(t, spec{ranks: 2, adjust: func(rank int, env *environment) {
			if rank == 1 {
				change(env)
			}
		}})
		wantError(t, errs[0], ErrUsage, want)
	}
}
