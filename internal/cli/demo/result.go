package demo

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/netbuf"
	"github.com/sluice/sluice/runtime"
)

// A Result is what the demo prints.
type Result struct {
	Ranks      int    `json:"ranks"`
	Started    uint64 `json:"started"`
	Completed  uint64 `json:"completed"`
	ThirdParty uint64 `json:"third_party"`
	// Verified counts the tiles that arrived intact.
	Verified uint64 `json:"verified"`
	// Memory is "host", "gpu", or "mixed" if only some ranks have a GPU.
	Memory  string            `json:"memory"`
	Paths   map[string]uint64 `json:"paths"`
	Pool    Pool              `json:"pool"`
	Seconds float64           `json:"seconds"`

	noGPU error
}

// A Pool sums up the ranks' pools. Peak is the highest peak of any rank, and Waits and Reclaims are totals.
type Pool struct {
	Count       int    `json:"count"`
	BufferBytes int64  `json:"buffer_bytes"`
	Peak        int    `json:"peak"`
	Waits       uint64 `json:"waits"`
	Reclaims    uint64 `json:"reclaims"`
}

func summarize(all []rankCounts) Result {
	r := Result{Ranks: len(all), Memory: "mixed", Paths: map[string]uint64{}}
	r.Pool.Count, r.Pool.BufferBytes = all[0].pool.Count, all[0].pool.BufferBytes
	onGPU := 0
	for _, t := range all {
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
	case len(all):
		r.Memory = "gpu"
	}
	return r
}

// Damage returns an error unless every tile arrived intact.
func (r Result) Damage() error {
	if r.Verified != Copies {
		return fmt.Errorf("only %d of %d tiles arrived intact", r.Verified, Copies)
	}
	return nil
}

// Text returns the result as it is printed.
func (r Result) Text() string {
	var paths []string
	for _, name := range slices.Sorted(maps.Keys(r.Paths)) {
		paths = append(paths, fmt.Sprintf("%d %s", r.Paths[name], name))
	}
	memory := r.Memory
	if r.noGPU != nil {
		memory += fmt.Sprintf(" (%v)", r.noGPU)
	}
	return fmt.Sprintf(`%dx%d float64 tiles among %d ranks, in %.2f s
copies  %d started, %d completed, %d verified; %d requested by a third rank
memory  %s
paths   %s
pool    peak %d of %d buffers of %s on any rank; %d waits, %d reclaims
`, tileSide, tileSide, r.Ranks, r.Seconds, r.Started, r.Completed, r.Verified, r.ThirdParty, memory, strings.Join(paths, ", "),
		r.Pool.Peak, r.Pool.Count, format.Bytes(r.Pool.BufferBytes), r.Pool.Waits, r.Pool.Reclaims)
}

// rankCounts are one rank's counts. started and paths come from the runtime's statistics.
type rankCounts struct {
	started, thirdParty, intact uint64
	paths                       []pathCount
	onGPU                       bool
	pool                        netbuf.Stats
}

type pathCount struct {
	name   string
	copies uint64
}

func (t *rankCounts) add(before, after runtime.Stats) {
	t.started += after.Started - before.Started
	for name, copies := range after.Paths {
		at := slices.IndexFunc(t.paths, func(p pathCount) bool { return p.name == name })
		copies -= before.Paths[name]
		if at >= 0 {
			t.paths[at].copies += copies
		} else if copies > 0 {
			t.paths = append(t.paths, pathCount{name, copies})
		}
	}
}
