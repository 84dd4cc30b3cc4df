//go:build cgo

package faultsuite

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/rpc"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/runtime"
	"github.com/sluice/sluice/watchdog"
)

const (
	// The timeout in flags is long enough for a healthy rank on a busy machine.
	flags = "-wd:action error -wd:warn 2 -wd:timeout 4 -ll:gpu_ids 0,1 -ll:cpu 1"
	// burstTime is how long the workers go without pauses, once a fault is expected.
	burstTime = 60 * time.Millisecond
	// settleRounds is how many more rounds each worker makes after each verdict.
	settleRounds = 25
)

var bg = context.Background()

// A Rank is one process of a job. The director calls its exported methods by RPC.
type Rank struct {
	scenario
	rt       *runtime.Runtime
	gpu      *gputest.Control
	memories []rankMemory

	mu sync.Mutex
	// expected counts the faults that may have occurred. ending is set once frozen victims may be killed or resumed.
	expected   int
	ending     bool
	burstUntil time.Time
	// blamed holds the victims whose verdicts have come.
	blamed map[int]bool
	// rounds counts each worker's rounds, and working counts the workers and the team that have not yet stopped.
	rounds   [workers]int
	working  int
	stopping bool
	// unsafe holds the failed copies whose memory is not yet known to be safe.
	unsafe map[*operation]bool
	// detached holds buffers of failed copies, which were cleared after Detach.
	detached [][]byte
	// untouched holds the destinations of a team's failed calls, which were cleared once they were safe. closing is set
	// once they may no longer be used.
	untouched map[*operation][]byte
	closing   bool
}

// runRank serves the director until the director closes the connection.
func runRank(t *testing.T, seed uint64) {
	folder := os.Getenv(folderEnv)
	t.Chdir(folder)
	r := &Rank{scenario: newScenario(seed), blamed: map[int]bool{}, unsafe: map[*operation]bool{}, untouched: map[*operation][]byte{}, working: workers}
	// The stand-in for NVML reports gpu1 as lost as soon as it is watched. The rank opens gpu1 only to cause that
	// fault.
	t.Setenv(gputest.LostEnv, os.Getenv("SLUICE_RANK")+":1:0")
	r.gpu = gputest.Attach(t, filepath.Join(os.Getenv("LD_LIBRARY_PATH"), "libcuda.so.1"))
	r.rt = testenv.Must(runtime.Init(bg, strings.Fields(flags+" "+r.Flags), runtime.OnReport(r.checkReport)))
	r.memories = testenv.Must(runtime.AllGather(bg, r.rt.World(), r.newMemory()))
	for number := range workers {
		go newWorker(r, seed, number).run()
	}
	server := rpc.NewServer()
	if err := server.Register(r); err != nil {
		t.Fatal(err)
	}
	server.ServeConn(testenv.Must(net.Dial("unix", filepath.Join(folder, socketName))))
}

// locked calls f with mu held.
func (r *Rank) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

// await polls lacking, with mu held, until it returns "". Any other result describes what the rank still waits for.
func (r *Rank) await(lacking func() string) error {
	for deadline := time.Now().Add(timeLimit); ; time.Sleep(10 * time.Millisecond) {
		var what string
		r.locked(func() { what = lacking() })
		if what == "" {
			return nil
		}
		if time.Now().After(deadline) {
			return errors.New("still waiting for " + what)
		}
	}
}

// Identify returns the rank's number and its process ID.
func (r *Rank) Identify(_ int, who *[2]int) error {
	*who = [2]int{r.rt.Rank(), os.Getpid()}
	return nil
}

// Expect announces that the first few faults may occur from now on, and starts a burst of copies.
func (r *Rank) Expect(faults int, _ *bool) error {
	r.locked(func() { r.expected, r.burstUntil = faults, time.Now().Add(burstTime) })
	return nil
}

// ExpectEnding announces that frozen victims may be killed or resumed from now on.
func (r *Rank) ExpectEnding(int, *bool) error {
	r.locked(func() { r.expected, r.ending = len(r.Faults), true })
	return nil
}

// BreakGPU injects the GPU fault with the given index.
func (r *Rank) BreakGPU(number int, _ *bool) error {
	switch r.Faults[number].Cause {
	case watchdog.GPUError:
		r.gpu.Fail(0)
	case watchdog.GPUStalled:
		r.gpu.Pause()
	default:
		// The verdict may come before this returns.
		_, _ = runtime.Alloc[byte](r.rt, testenv.Must(r.rt.GPUMemories())[1], 1)
	}
	return nil
}

// ResumeGPU ends a GPU's hang.
func (r *Rank) ResumeGPU(int, *bool) error {
	r.gpu.Resume()
	return nil
}

// Settle waits for the verdicts on the first few faults, and then for the workers to do more rounds. A rank that is out
// of the job waits only for its own verdict.
func (r *Rank) Settle(faults int, _ *bool) error {
	awaited := r.Faults[:faults]
	if own := slices.IndexFunc(awaited, func(f fault) bool { return f.Victim == r.rt.Rank() && f.evicts() }); own >= 0 {
		awaited = awaited[own:][:1]
	}
	err := r.await(func() string {
		for _, f := range awaited {
			if !r.blamed[f.Victim] {
				return fmt.Sprintf("the verdict on %+v", f)
			}
		}
		return ""
	})
	if err != nil {
		return err
	}
	r.locked(func() { clear(r.rounds[:]) })
	return r.await(func() string {
		if slices.Min(r.rounds[:]) < settleRounds {
			return fmt.Sprint("the workers, which have made only these rounds: ", r.rounds)
		}
		return ""
	})
}

// StopWork stops the workers, and waits for them.
func (r *Rank) StopWork(int, *bool) error {
	r.locked(func() { r.stopping = true })
	return r.await(func() string {
		if r.working > 0 {
			return "the workers to stop"
		}
		return ""
	})
}

// AwaitSafety waits until the memory of every failed copy is safe, apart from what a victim that is still frozen can
// reach.
func (r *Rank) AwaitSafety(frozen bool, _ *bool) error {
	return r.await(func() string {
		for _, c := range slices.Collect(maps.Keys(r.unsafe)) {
			if !r.isEvicted() && (!frozen || !r.inReachOfFrozen(c)) {
				return fmt.Sprintf("the memory of %v to be safe", c)
			}
		}
		return ""
	})
}

// Close closes the runtime, which must return the verdict if a rank was taken out of the job. The only other error
// allowed is that of this rank's failed GPU.
func (r *Rank) Close(int, *bool) error {
	r.locked(func() {
		r.closing = true
		for c, memory := range r.untouched {
			if slices.Max(memory) != 0 {
				r.problem("the destination of %v was written after it had been declared safe", c)
			}
		}
	})
	err := r.rt.Close()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, buffer := range r.detached {
		if slices.Max(buffer) != 0 {
			r.problem("a buffer of %d B was written after Detach had returned", len(buffer))
		}
	}
	if verdict, ok := errors.AsType[*watchdog.Error](err); ok && (r.isEvicted() || r.accountsFor(verdict.Report)) {
		return nil
	}
	if own, occurred := r.faultOf(r.rt.Rank()); occurred && own.Cause == watchdog.GPUError && errors.Is(err, runtime.ErrGPU) {
		return nil
	}
	if err == nil && slices.ContainsFunc(r.Faults, fault.evicts) {
		return errors.New("it returned no verdict")
	}
	return err
}
