// Command links is the job of two ranks that bench/links.sh runs. Rank 0 keeps a number of copies to rank 1 in flight,
// and rank 1 checks the bytes at the end. Rank 0 prints one line when it begins to measure, and then the rate and the
// longest time in which no copy completed.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)

// warmUp gives the connections time to open and to reach their speed.
const warmUp = 300 * time.Millisecond

var (
	mib      = flag.Int("mib", 64, "the size of each copy, in MiB")
	window   = flag.Int("window", 1, "the number of copies in flight")
	duration = flag.Duration("time", time.Second, "how long to measure")
	andBack  = flag.Bool("back", false, "follow each copy with one in the other direction, and count the two as one")
)

func main() {
	flags := runtime.Flags(flag.CommandLine)
	flag.Parse()
	ctx := context.Background()
	rt, err := runtime.Init(ctx, nil, flags)
	if err == nil {
		err = errors.Join(run(ctx, rt), rt.Close())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "links:", err)
	}
	os.Exit(runtime.ExitStatus(err))
}

func run(ctx context.Context, rt *runtime.Runtime) error {
	if rt.Size() != 2 || *mib < 1 || *window < 1 {
		return errors.New("this needs two ranks, and a -mib and a -window of at least 1")
	}
	size := *mib << 20
	sent, memory, own := make([]byte, *window*size), make([]byte, *window*size), make([]dma.Region, *window)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent) // It never fails.
	if rt.Rank() == 0 {
		memory = sent
	}
	for i := range own {
		var err error
		if own[i], err = runtime.Attach(rt, memory[i*size:][:size]); err != nil {
			return err
		}
	}
	regions, err := runtime.AllGather(ctx, rt.World(), own)
	if err == nil && rt.Rank() == 0 {
		err = measure(ctx, rt, regions[1], own)
	}
	if err == nil {
		err = rt.World().Barrier(ctx)
	}
	if err == nil && !bytes.Equal(memory, sent) {
		return errors.New("the bytes that arrived are not those that were sent")
	}
	return err
}

func measure(ctx context.Context, rt *runtime.Runtime, dsts, srcs []dma.Region) error {
	if _, _, err := repeat(ctx, rt, dsts, srcs, warmUp); err != nil {
		return err
	}
	fmt.Println("measuring")
	began := time.Now()
	copies, pause, err := repeat(ctx, rt, dsts, srcs, *duration)
	if err == nil {
		bits := 8 * float64(copies) * float64(srcs[0].Bytes())
		fmt.Printf("%.0f Mbit/s, %d ms without a completion\n", bits/1e6/time.Since(began).Seconds(), pause.Milliseconds())
	}
	return err
}

// repeat waits for the oldest copy and starts it again, until the time is up and all have completed. It returns their
// number and the longest wait.
func repeat(ctx context.Context, rt *runtime.Runtime, dsts, srcs []dma.Region, d time.Duration) (copies int, pause time.Duration, err error) {
	events := make([]runtime.Event, len(srcs))
	start := func(i int) {
		events[i] = rt.Copy(ctx, dsts[i], srcs[i])
		if *andBack {
			events[i] = rt.Copy(ctx, srcs[i], dsts[i], runtime.After(events[i]))
		}
	}
	for i := range events {
		start(i)
	}
	began := time.Now()
	for started, last := len(events), began; copies < started; copies++ {
		i := copies % len(events)
		if err := rt.Wait(ctx, events[i]); err != nil {
			return 0, 0, err
		}
		now := time.Now()
		pause, last = max(pause, now.Sub(last)), now
		if now.Sub(began) < d {
			start(i)
			started++
		}
	}
	return copies, pause, nil
}
