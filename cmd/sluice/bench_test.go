package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/cli/bench"
)

func TestBenchJSON(t *testing.T) {
	for _, c := range []struct {
		line, path string
		// peers is how many ranks get size bytes from a sender in one operation.
		ranks, size, window, peers float64
	}{
		{"copy -size 7200 -window 4", "mapped", 2, 7200, 4, 1},
		{"copy -size 8 -nodes 2", "tcp", 2, 8, 64, 1},
		{"copy -size 1MiB -window 2 -ll:networks tcp", "tcp", 2, 1 << 20, 2, 1},
		{"copy -size 0", "mapped", 2, 0, 64, 1},
		{"copy -size 8 -n 1", "memcpy", 1, 8, 64, 1},
		{"copy -size 7200 -n 3 -nodes 3 -gex:obcount 1", "tcp", 3, 7200, 64, 1},
		// Both paths appear only if ranks other than 0 send too.
		{"copy -size 7200 -n 3 -nodes 2", "mapped+tcp", 3, 7200, 64, 1},
		{"copy -size 8 -planned", "mapped", 2, 8, 64, 1},
		{"copy -size 8 -nodes 2 -window 10 -buffers 3 -planned -held", "tcp", 2, 8, 10, 1},
		{"copy -size 8 -window 2 -buffers 3 -held", "mapped", 2, 8, 2, 1},
		{"copy -size 8 -n 3 -nodes 3 -backlog 1000", "tcp", 3, 8, 64, 1},

		{"fanout -n 3 -nodes 2 -window 5", "mapped+tcp", 3, 8, 5, 1},

		{"signal", "mapped", 2, 8, 1, 1},
		{"signal -nodes 2 -window 5 -gex:obcount 1", "tcp", 2, 8, 5, 1},
		{"signal -mem attached", "shm", 2, 8, 1, 1},

		{"face -axis x -nodes 2", "tcp", 2, 512 << 10, 1, 1},
		{"face -axis y -n 3 -nodes 2 -window 2", "mapped+tcp", 3, 512 << 10, 2, 1},
		{"face -axis z -n 1", "memcpy", 1, 512 << 10, 1, 1},

		{"alltoall -size 7200", "mapped", 4, 7200, 1, 3},
		{"alltoall -size 0 -n 2 -nodes 2", "tcp", 2, 0, 1, 1},
		{"alltoall -size 64k -n 3 -nodes 2 -window 3 -gex:obcount 1", "mapped+tcp", 3, 64 << 10, 3, 2},
		{"alltoall -size 7200 -n 3 -nodes 2 -window 2 -copies -gex:obcount 1", "mapped+tcp", 3, 7200, 2, 2},

		{"allreduce -size 8", "mapped", 4, 8, 1, 1},
		{"allreduce -size 0 -n 2 -mem attached", "shm", 2, 0, 1, 1},
		{"allreduce -size 1MiB -n 2 -mem attached", "shm", 2, 1 << 20, 1, 1},
		{"allreduce -size 100004 -n 3 -nodes 2 -window 3", "mapped+tcp", 3, 100004, 3, 1},
		{"broadcast -size 1MiB -n 2 -nodes 2", "tcp", 2, 1 << 20, 1, 1},
		{"broadcast -size 12 -n 3 -window 4", "mapped", 3, 12, 4, 1},

		{"pingpong", "", 2, 0, 1, 1},
		{"pingpong -n 3 -nodes 3 -window 8", "", 3, 0, 8, 1},
		{"tasks", "", 1, 0, 64, 0},
		{"tasks -n 2 -window 500 -ll:inflight 16", "", 2, 0, 500, 0},

		{"pipeline -n 2 -size 0", "", 2, 0, 4096, 1},
		{"pipeline -n 3 -nodes 2 -size 1MiB -window 2 -gex:obcount 1", "", 3, 1 << 20, 2, 1},
	} {
		t.Run(c.line, func(t *testing.T) {
			t.Parallel()
			got := decode[map[string]any](t, sluice(t, "bench "+c.line+" -json -time 5ms").succeeds())
			rate, _ := got["ops_per_s"].(float64)
			if rate <= 0 {
				t.Errorf("no rate in %v", got)
			}
			want := map[string]any{"path": c.path, "ranks": c.ranks, "size": c.size, "window": c.window, "bytes_per_s": rate * c.size * c.peers}
			if c.path == "" {
				want["path"] = nil
			}
			if _, axis, isFace := strings.Cut(c.line, "-axis "); isFace {
				want["axis"] = axis[:1]
			}
			for key, value := range want {
				if got[key] != value {
					t.Errorf("%s is %v, want %v", key, got[key], value)
				}
			}
		})
	}
}

func TestBenchCopyRejectsBadBuffersAndBacklogs(t *testing.T) {
	for line, want := range map[string]string{
		"-held -window 100 -ll:inflight 199": "need -ll:inflight 200",
		"-backlog 1000000":                   "need -ll:inflight 2000128",
		"-backlog -1":                        "use 0 or more",
		"-buffers 0":                         "use 1 or more",
	} {
		if _, err := copySuite(strings.Fields(line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func TestBenchWritesACPUProfile(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "cpu.pprof")
	sluice(t, "bench tasks -time 1ms -cpuprofile "+path).succeeds()
	profile, err := os.ReadFile(path)
	if err != nil || !bytes.HasPrefix(profile, []byte("\x1f\x8b")) {
		t.Errorf("got %d B and %v, want a profile in gzip", len(profile), err)
	}
	_, stderr := sluice(t, "bench pingpong -time 1ms -cpuprofile "+filepath.Join(path, "below")).exits(1)
	find(t, stderr, `-cpuprofile: .*name a file that can be written`)
}

func TestBenchOnGPUs(t *testing.T) {
	for line, path := range map[string]string{
		"copy -size 7200":                    "gpu-ipc",
		"copy -size 7200 -n 1":               "gpu",
		"copy -size 1MiB -window 2 -nodes 2": "staged-tcp",
		"signal":                             "gpu-ipc",
		"face -axis y":                       "gpu-ipc",
		"alltoall -size 64k -n 3 -nodes 2":   "gpu-ipc+staged-tcp",
		"allreduce -size 64k -n 2":           "gpu-ipc",
		"broadcast -size 64k -n 2 -nodes 2":  "staged-tcp",
	} {
		t.Run(line, func(t *testing.T) {
			t.Parallel()
			got := decode[bench.Rate](t, sluice(t, "bench "+line+" -mem gpu -json -time 5ms").with(standIn(t)...).succeeds())
			if got.Path != path || got.BytesPerSecond <= 0 {
				t.Errorf("got %+v, want a rate on the path %s", got, path)
			}
		})
	}
}

func TestBenchWithoutASizePrintsATable(t *testing.T) {
	want := `\A +size +window +us/copy +copies/s +MB/s +path\n`
	for size := range strings.SplitSeq("8 B,64 B,512 B,4 KiB,32 KiB,256 KiB,1 MiB,8 MiB,64 MiB", ",") {
		want += ` +` + size + ` +1( +[\d.]+){3}  mapped\n`
	}
	find(t, sluice(t, "bench copy -time 1ms -window 1").succeeds(), want+`\z`)
}

func TestBenchTables(t *testing.T) {
	const face = ` +512 KiB +1( +[\d.]+){3}  mapped\n`
	for line, want := range map[string]string{
		"face":                     `axis +size +window +us/face +faces/s +MB/s +path\n +x` + face + ` +y` + face + ` +z` + face,
		"alltoall -n 2":            ` +size +window +us/exchange +exchanges/s +MB/s +path\n( +\d+ \w+ +1( +[\d.]+){3}  mapped\n){5}`,
		"fanout":                   ` CPU us/copy +size +window +us/copy +copies/s +MB/s +path\n +[\d.]+ +8 B +64( +[\d.]+){3}  mapped\n`,
		"pingpong":                 ` window +us/task +tasks/s\n +1 +[\d.]+ +\d+\n`,
		"pipeline -n 2 -window 10": `rank +sent +received +sent/s +peak resident MiB\n +0 +\d+0 +0 +\d+ +[\d.]+\n +1 +0 +\d+0 +0 +[\d.]+\n`,
	} {
		t.Run(line, func(t *testing.T) { find(t, sluice(t, "bench "+line+" -time 1ms").succeeds(), `\A`+want+`\z`) })
	}
}
