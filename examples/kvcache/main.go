// Command kvcache moves the pages of key-value caches as an inference server does.
// Rank 0 routes each request to a prefill rank, which computes its pages, and to a
// decode rank, which uses them. The pages go straight from the one to the other.
//
//	go build ./examples/kvcache && sluice run -n 5 -nodes 2 -- ./kvcache -prefill 2 -requests 16
//
// The caches are in host memory, and random bytes stand in for a model.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/sluice/sluice/runtime"
)

func main() {
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "kvcache:", err)
		os.Exit(runtime.ExitStatus(err))
	}
}

func run(ctx context.Context) (err error) {
	prefillRanks := flag.Int("prefill", 1, "how many ranks prefill; the others, except rank 0, decode")
	requests := flag.Int("requests", 8, "how many requests to serve")
	sluiceFlags := runtime.Flags(flag.CommandLine)
	flag.Parse()
	rt, err := runtime.Init(ctx, nil, sluiceFlags)
	if err != nil {
		return err
	}
	// Close keeps running the tasks that this rank receives until the whole job is done, so the prefill and decode
	// ranks need no loop of their own.
	defer func() {
		// Abort ends the other ranks too. A usage error needs no Abort, because every rank detects it.
		if err != nil && !errors.Is(err, runtime.ErrUsage) {
			err = rt.Abort(err)
		}
		if closed := rt.Close(); err == nil {
			err = closed
		}
	}()
	if *prefillRanks < 1 || *prefillRanks > rt.Size()-2 {
		return fmt.Errorf("%w: -prefill %d with %d ranks; a job needs a router, a prefill rank and a decode rank, as in: sluice run -n 3 -- ./kvcache",
			runtime.ErrUsage, *prefillRanks, rt.Size())
	}

	pages := cachePages
	if rt.Rank() == 0 {
		pages = 0
	}
	cache, err := runtime.Alloc[page](rt, rt.HostMemory(), pages)
	if err != nil {
		return err
	}
	caches, err := runtime.AllGather(ctx, rt.World(), cache)
	if err != nil || rt.Rank() != 0 {
		return err
	}
	return route(ctx, rt, caches[1:1+*prefillRanks], caches[1+*prefillRanks:], *requests)
}
