//go:build !race

package clustertest

import (
	"flag"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testing/testenv"
)

var (
	soakTime = flag.Duration("soak", 0, "watch an idle job for this long, and hold it to the stated limits")
	scale    = flag.Bool("scale", false, "run the demo on 220 ranks, and hold it to the stated limits")
)

// With -soak, TestIdle checks the documented limits. Without it, the limits are loose enough for any machine, and catch
// only spinning or a fast leak.
func TestIdle(t *testing.T) {
	t.Parallel()
	const ranks, samples = 8, 10
	length, mostPercent, mostGrowthKiB := *soakTime, 0.5, 512
	// Garbage gathers until Go's collector first runs, which takes an idle rank up to four minutes.
	settled := 4 * time.Minute
	if length == 0 {
		length, settled, mostPercent, mostGrowthKiB = 3*time.Second, 300*time.Millisecond, 3, 2048
	}
	if length < 2*settled {
		t.Fatalf("-soak %v would show no growth; use at least %v", length, 2*settled)
	}
	baseline := (settled*samples + length - 1) / length
	line := fmt.Sprintf("%srun -n %d -nodes 2 -- %s", sluice(t), ranks, program(t, "idle"))
	job := start(t, []string{"GOMAXPROCS=", "TMPDIR=" + t.TempDir()}, "sh", "-c", "exec "+line)
	job.await("idle")
	leaves, launcher := family(job.cmd.Process.Pid)
	if len(leaves) != ranks {
		t.Fatalf("found the ranks %v below %v", leaves, launcher)
	}
	groups := map[string][]int{"sluice run": launcher}
	for i, pid := range leaves {
		groups[fmt.Sprint("a rank, ", i)] = []int{pid}
	}
	history, began := map[string][]usage{}, time.Now()
	for i := 0; i <= samples; i++ {
		time.Sleep(time.Until(began.Add(length * time.Duration(i) / samples)))
		for name, pids := range groups {
			var sum usage
			for _, pid := range pids {
				u, err := usageOf(pid)
				testenv.Check(t, err)
				sum.cpu, sum.ownKiB = sum.cpu+u.cpu, sum.ownKiB+u.ownKiB
			}
			history[name] = append(history[name], sum)
		}
	}
	for name, h := range history {
		var sizes strings.Builder
		for _, u := range h {
			fmt.Fprint(&sizes, " ", u.ownKiB)
		}
		percent := 100 * (h[samples].cpu - h[0].cpu).Seconds() / length.Seconds()
		t.Logf("%s: %.3f%% of a core; KiB of its own:%s", name, percent, &sizes)
		if growth := h[samples].ownKiB - h[baseline].ownKiB; percent >= mostPercent || growth > mostGrowthKiB {
			t.Errorf("%s: want under %v%%, and to grow by at most %d KiB after %v", name, mostPercent, mostGrowthKiB, settled)
		}
	}
	for _, pid := range leaves {
		testenv.Check(t, syscall.Kill(pid, syscall.SIGUSR1))
	}
	job.exits(0)
}

func TestDemoOn220Ranks(t *testing.T) {
	if !*scale {
		t.Skip("this is a measurement, for a machine with nothing else to do; ask for it with -scale")
	}
	const ranks, mostKiB = 220, 32 << 10
	line := fmt.Sprintf("exec %sdemo -n %d -nodes 4", sluice(t), ranks)
	began, peakKiB := time.Now(), 0
	job := start(t, []string{"GOMAXPROCS=", "TMPDIR=" + t.TempDir()}, "sh", "-c", line)
	for running := true; running && time.Since(began) < failureTimeout; {
		select {
		case <-job.ended:
			running = false
		case <-time.After(500 * time.Millisecond):
		}
		leaves, launcher := family(job.cmd.Process.Pid)
		sumKiB := 0
		for _, pid := range append(leaves, launcher...) {
			u, _ := usageOf(pid) // A process that has exited uses no memory.
			sumKiB += u.pssKiB
		}
		peakKiB = max(peakKiB, sumKiB)
	}
	wantDemo(t, job.exits(0), ranks, `\d+ mapped, \d+ tcp`)
	t.Logf("%.1f s, and at the peak %.1f MiB of PSS per rank\n%s", time.Since(began).Seconds(), float64(peakKiB)/ranks/1024, job)
	if time.Since(began) > time.Minute || peakKiB == 0 || peakKiB > ranks*mostKiB {
		t.Errorf("want at most a minute, and %d MiB", mostKiB>>10)
	}
}
