package main

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

// demoJSON spells out the keys that scripts rely on, so that renaming one fails.
type demoJSON struct {
	Ranks      int            `json:"ranks"`
	Started    int            `json:"started"`
	Completed  int            `json:"completed"`
	ThirdParty int            `json:"third_party"`
	Verified   int            `json:"verified"`
	Memory     string         `json:"memory"`
	Paths      map[string]int `json:"paths"`
	Pool       struct {
		Count       int `json:"count"`
		BufferBytes int `json:"buffer_bytes"`
		Peak        int `json:"peak"`
	} `json:"pool"`
}

// verifiedDemo checks what holds for every run that succeeds.
func verifiedDemo(t *testing.T, stdout string) demoJSON {
	t.Helper()
	r := decode[demoJSON](t, stdout)
	if r.Started != 62361 || r.Completed != 62361 || r.Verified != 62361 {
		t.Errorf("want 62361 copies started, completed and verified: %s", stdout)
	}
	if (r.ThirdParty > 0) != (r.Ranks > 2) {
		t.Errorf("want third-party copies if and only if there is a third rank: %s", stdout)
	}
	if r.Pool.Peak > r.Pool.Count {
		t.Errorf("more buffers were in use than the pool has: %s", stdout)
	}
	return r
}

func TestDemoOnAPipePrintsOnlyItsSummary(t *testing.T) {
	find(t, sluice(t, "demo").succeeds(), `\A30x30 float64 tiles among 8 ranks, in [\d.]+ s
copies  62361 started, 62361 completed, 62361 verified; [1-9]\d* requested by a third rank
memory  host \(no usable GPU: .+\)
paths   \d+ mapped, \d+ tcp
pool    peak [1-9]\d* of 64 buffers of 256 KiB on any rank; \d+ waits, \d+ reclaims
\z`)
}

func TestDemoVerifies(t *testing.T) {
	for _, c := range []struct {
		line, memory, paths       string
		ranks, count, bufferBytes int
	}{
		{"demo -json -gex:obcount 1", "host", "mapped tcp", 8, 1, 256 << 10},
		{"demo -json -gex:obsize 4k", "host", "mapped tcp", 8, 64, 4 << 10},
		{"demo -json -ll:networks tcp", "host", "tcp", 8, 64, 256 << 10},
		{"demo -json", "gpu", "gpu-ipc staged-tcp", 8, 64, 256 << 10},
		{"demo -json -n 1", "host", "memcpy", 1, 64, 256 << 10},
		{"demo -json -n 2", "host", "tcp", 2, 64, 256 << 10},
		{"demo -json -n 3 -nodes 3", "host", "tcp", 3, 64, 256 << 10},
		{"run -n 3 -- SELF demo -json", "host", "mapped", 3, 64, 256 << 10},
	} {
		t.Run(c.memory+" "+c.line, func(t *testing.T) {
			t.Parallel()
			cmd := sluice(t, c.line)
			if c.memory == "gpu" {
				cmd.with(standIn(t)...)
			}
			r := verifiedDemo(t, cmd.succeeds())
			paths := strings.Join(slices.Sorted(maps.Keys(r.Paths)), " ")
			if r.Ranks != c.ranks || r.Memory != c.memory || paths != c.paths || r.Pool.Count != c.count || r.Pool.BufferBytes != c.bufferBytes {
				t.Errorf("got %+v, want %+v", r, c)
			}
		})
	}
}

func TestDemoTakesARealmCommandLine(t *testing.T) {
	stdout, stderr := sluice(t, "demo -json -ll:force_kthreads -lg:inorder 1 -gex:obcount 160 -gex:bindcuda 0 -level dma=1,xplan=1,gpudma=1").exits(0)
	if r := verifiedDemo(t, stdout); r.Pool.Count != 160 {
		t.Errorf("the pool has %d buffers, want 160", r.Pool.Count)
	}
	// The log is tens of megabytes, too much for a regular expression.
	if n := strings.Count(stderr, "-ll:force_kthreads"); n != 1 {
		t.Errorf("%d notices of the ignored flag, want one for the job", n)
	}
	// Realm's users find a stuck copy by counting these lines.
	for _, step := range []string{" started - ", " completed - "} {
		if n := strings.Count(stderr, step); n != 62361 {
			t.Errorf("the log has %q %d times, want once for each copy", step, n)
		}
	}
	if !strings.Contains(stderr, "{xplan}") {
		t.Error("the log has no plan")
	}
}
