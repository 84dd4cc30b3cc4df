package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/flags"
	"github.com/sluice/sluice/internal/launch"
	"github.com/sluice/sluice/runtime"
)

const demoHelp = `usage: sluice demo [-n 8] [-nodes 2] [-json] [RUNTIME FLAGS]

Runs 62,361 copies of 30x30 float64 tiles between all pairs of ranks, on GPUs if
there are some. Each carries its own data, which its destination checks. Some are
requested by a third rank. To see the watchdog catch a starved pool, try:

  sluice demo -gex:reclaim 0 -gex:obcount 2
`

func demoCommand(args []string) error {
	w := newWorkload("demo", demoHelp, 8, 2)
	if err := w.parse(args); err != nil {
		return err
	}
	if isRank() {
		return w.join(func(ctx context.Context, rt *runtime.Runtime) error { return runDemo(ctx, rt, w.json) })
	}
	config := launch.Config{Stdout: os.Stdout, Stderr: os.Stderr}
	if !w.json && isTerminal(os.Stdout) {
		config.Stdout, config.Env = progressDisplay{os.Stdout}, []string{progressEnv + "=1"}
		if isTerminal(os.Stderr) {
			config.Stderr = progressDisplay{os.Stderr}
		}
		// A demo that is interrupted prints nothing that would replace the bar.
		defer fmt.Print("\r" + eraseLine)
	}
	return w.launch(config)
}

// A demoResult is what the demo prints.
type demoResult struct {
	Ranks      int    `json:"ranks"`
	Started    uint64 `json:"started"`
	Completed  uint64 `json:"completed"`
	ThirdParty uint64 `json:"third_party"`
	// Verified counts the tiles that arrived intact.
	Verified uint64 `json:"verified"`
	// Memory is "host", "gpu", or "mixed" if only some ranks have a GPU.
	Memory  string            `json:"memory"`
	Paths   map[string]uint64 `json:"paths"`
	Pool    demoPool          `json:"pool"`
	Seconds float64           `json:"seconds"`
}

// demoPool has the highest peak of any rank, and the sum of the other counts.
type demoPool struct {
	Count       int    `json:"count"`
	BufferBytes int64  `json:"buffer_bytes"`
	Peak        int    `json:"peak"`
	Waits       uint64 `json:"waits"`
	Reclaims    uint64 `json:"reclaims"`
}

func runDemo(ctx context.Context, rt *runtime.Runtime, asJSON bool) error {
	gpus, noGPU := rt.GPUMemories()
	memory := rt.HostMemory()
	if noGPU == nil {
		memory = gpus[0]
	}
	exchange, err := newTileExchange(ctx, rt, memory)
	if err != nil {
		return err
	}
	showProgress := rt.Rank() == 0 && os.Getenv(progressEnv) != ""
	began := time.Now()
	for first := 0; first < demoCopies; first += exchange.roundCopies() {
		if showProgress {
			printProgress(first, demoCopies)
		}
		if err := exchange.round(ctx, first); err != nil {
			return err
		}
	}
	exchange.tally.onGPU, exchange.tally.pool = noGPU == nil, rt.Stats().Pool
	tallies, err := runtime.AllGather(ctx, rt.World(), exchange.tally)
	if err != nil || rt.Rank() != 0 {
		return err
	}

	result := summarize(tallies)
	result.Seconds = time.Since(began).Seconds()
	if asJSON {
		err = printJSON(result)
	} else {
		_, err = fmt.Print(result.text(noGPU))
	}
	return cmp.Or(err, result.damage())
}

func (r demoResult) damage() error {
	if r.Verified != demoCopies {
		return fmt.Errorf("only %d of %d tiles arrived intact", r.Verified, demoCopies)
	}
	return nil
}

func summarize(tallies []tally) demoResult {
	r := demoResult{Ranks: len(tallies), Memory: "mixed", Paths: map[string]uint64{}}
	r.Pool.Count, r.Pool.BufferBytes = tallies[0].pool.Count, tallies[0].pool.BufferBytes
	onGPU := 0
	for _, t := range tallies {
		r.Started += t.started
		r.ThirdParty += t.thirdParty
		r.Verified += t.intact
		for _, p := range t.paths {
			r.Paths[p.name] += p.copies
			r.Completed += p.copies
		}
		r.Pool.Peak = max(r.Pool.Peak, t.pool.Peak)
		r.Pool.Waits += t.pool.Waits
		r.Pool.Reclaims += t.pool.Reclaims
		if t.onGPU {
			onGPU++
		}
	}
	switch onGPU {
	case 0:
		r.Memory = "host"
	case len(tallies):
		r.Memory = "gpu"
	}
	return r
}

func (r demoResult) text(noGPU error) string {
	var paths []string
	for _, name := range slices.Sorted(maps.Keys(r.Paths)) {
		paths = append(paths, fmt.Sprintf("%d %s", r.Paths[name], name))
	}
	memory := r.Memory
	if noGPU != nil {
		memory += fmt.Sprintf(" (%v)", noGPU)
	}
	return fmt.Sprintf(`%dx%d float64 tiles among %d ranks, in %.2f s
copies  %d started, %d completed, %d verified; %d requested by a third rank
memory  %s
paths   %s
pool    peak %d of %d buffers of %s on any rank; %d waits, %d reclaims
`, tileSide, tileSide, r.Ranks, r.Seconds, r.Started, r.Completed, r.Verified, r.ThirdParty, memory, strings.Join(paths, ", "),
		r.Pool.Peak, r.Pool.Count, flags.FormatSize(r.Pool.BufferBytes), r.Pool.Waits, r.Pool.Reclaims)
}
