//go:build !race

package clustertest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)

// programs are what the tests run as ranks, besides the command.
var programs = map[string]func(context.Context, *runtime.Runtime) error{
	"allreduce":           allReduce,
	"exact":               exact,
	"steady":              steady,
	"bulk":                func(ctx context.Context, rt *runtime.Runtime) error { return shift(ctx, rt, 0, 2<<20/8) },
	"idle":                idle,
	"stopper":             stopper,
	"exhaust-descriptors": exhaustDescriptors,
	"parent":              parent,
	"bulk-then-steady": func(ctx context.Context, rt *runtime.Runtime) error {
		if err := shift(ctx, rt, 0, 2<<20/8); err != nil {
			return err
		}
		return steady(ctx, rt)
	},
	"printrank": func(_ context.Context, rt *runtime.Runtime) error {
		_, err := fmt.Printf("rank %d of %d\n", rt.Rank(), rt.Size())
		return err
	},
}

// mains are programs that call Init themselves.
var mains = map[string]func(args []string) error{}

func rankMain(name string, args []string) int {
	main, callsInit := mains[name]
	if !callsInit {
		main = func(args []string) error { return asRank(programs[name], args) }
	}
	err := main(args)
	if err != nil {
		fmt.Fprintln(os.Stderr, name+":", err)
	}
	return runtime.ExitStatus(err)
}

func asRank(program func(context.Context, *runtime.Runtime) error, args []string) error {
	ctx := context.Background()
	rt, err := runtime.Init(ctx, args)
	if err != nil {
		return err
	}
	err = program(ctx, rt)
	if closed := rt.Close(); err == nil {
		err = closed
	}
	return err
}

func allReduce(ctx context.Context, rt *runtime.Runtime) error {
	const rounds = 1000
	for round := range rounds {
		sum, err := runtime.AllReduce(ctx, rt.World(), int64(round*rt.Rank()), runtime.Sum)
		if want := int64(round * rt.Size() * (rt.Size() - 1) / 2); err != nil || sum != want {
			return errors.Join(err, fmt.Errorf("round %d gave %d, want %d", round, sum, want))
		}
	}
	fmt.Println(rounds, "all-reduces agree")
	return nil
}

// shift makes every rank copy some words to the rank whose number differs by half the job's size, which checks them.
func shift(ctx context.Context, rt *runtime.Runtime, round, words int) error {
	pattern := func(rank int) []int64 {
		cells := make([]int64, words)
		for i := range cells {
			cells[i] = int64(round<<40 + rank<<32 + i)
		}
		return cells
	}
	arrived, opposite := make([]int64, words), (rt.Rank()+rt.Size()/2)%rt.Size()
	out, errOut := runtime.Attach(rt, pattern(rt.Rank()), words)
	in, errIn := runtime.Attach(rt, arrived, words)
	inboxes, err := runtime.AllGather(ctx, rt.World(), in)
	err = errors.Join(errOut, errIn, err)
	if err == nil {
		err = rt.Wait(ctx, rt.Copy(ctx, inboxes[opposite], out))
	}
	if err == nil {
		err = rt.World().Barrier(ctx)
	}
	if err == nil && !slices.Equal(arrived, pattern(opposite)) {
		err = fmt.Errorf("round %d brought the wrong words", round)
	}
	if err != nil {
		return err
	}
	return errors.Join(rt.Detach(ctx, in), rt.Detach(ctx, out))
}

// allocWords allocates one word on each rank, and returns all the regions.
func allocWords(ctx context.Context, rt *runtime.Runtime) ([]dma.Region, error) {
	own, err := runtime.Alloc[int64](rt, rt.HostMemory(), 1)
	if err != nil {
		return nil, err
	}
	return runtime.AllGather(ctx, rt.World(), own)
}

// steady calls shift until rank 0's input ends. Each line of that input makes rank 0 copy to the last rank. In a job of
// four, that needs a new connection.
func steady(ctx context.Context, rt *runtime.Runtime) error {
	all, err := allocWords(ctx, rt)
	if err != nil {
		return err
	}
	var inputEnded atomic.Int32
	if rt.Rank() == 0 {
		go func() {
			for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
				fmt.Println("late copy:", rt.Wait(ctx, rt.Copy(ctx, all[rt.Size()-1], all[0])))
			}
			inputEnded.Store(1)
		}()
	}
	for round, ended := 0, int32(0); err == nil && ended == 0; round++ {
		err = shift(ctx, rt, round, 900)
		if err == nil {
			ended, err = runtime.AllReduce(ctx, rt.World(), inputEnded.Load(), runtime.Sum)
		}
		if err == nil && round == 0 {
			fmt.Println("running")
		}
	}
	return err
}

// idle opens some connections, and then does nothing until SIGUSR1. Waiting in Close instead
// would draw the watchdog's warning after ten minutes.
func idle(ctx context.Context, rt *runtime.Runtime) error {
	release, stop := signal.NotifyContext(ctx, syscall.SIGUSR1)
	defer stop()
	err := shift(ctx, rt, 0, 900)
	if err == nil {
		fmt.Println("idle")
		<-release.Done()
	}
	return err
}

// stopper is a program whose last rank stops, so that only the launcher can end it.
func stopper(ctx context.Context, rt *runtime.Runtime) error {
	if err := rt.World().Barrier(ctx); err != nil || rt.Rank() != rt.Size()-1 {
		return err
	}
	if err := syscall.Kill(os.Getpid(), syscall.SIGSTOP); err != nil {
		return err
	}
	select {}
}

// exhaustDescriptors leaves the last rank unable to open any descriptor. Then the first or the last rank, whichever the
// argument names, copies to the other.
func exhaustDescriptors(ctx context.Context, rt *runtime.Runtime) error {
	all, err := allocWords(ctx, rt)
	last := rt.Size() - 1
	if err == nil && rt.Rank() == last {
		err = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 3, Max: 3})
	}
	err = errors.Join(err, rt.World().Barrier(ctx))
	if err != nil || fmt.Sprint(rt.Rank()) != rt.Args()[0] {
		return err
	}
	return rt.Wait(ctx, rt.Copy(ctx, all[last-rt.Rank()], all[rt.Rank()]))
}
