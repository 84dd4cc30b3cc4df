//go:build cgo

package faultsuite

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/rpc"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/cli/launch"
	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

var (
	firstSeed = flag.Uint64("first", 0, "the first seed")
	seeds     = flag.Uint64("seeds", 5, "how many seeds to run")
	atOnce    = flag.Int("jobs", 5, "how many seeds to run at a time")
)

const (
	// timeLimit is the longest that any step may take.
	timeLimit = 30 * time.Second
	// folderEnv gives a rank the folder of its job, which has the director's socket.
	folderEnv  = "SLUICE_FAULTSUITE_FOLDER"
	socketName = "director"
)

func TestMain(m *testing.M) {
	launch.Intercept()
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0") // This only makes the ranks exit sooner.
	m.Run()
}

func TestRandomFaults(t *testing.T) {
	if rendezvous.Launched(os.Getenv) {
		runRank(t, *firstSeed)
		return
	}
	// The jobs mostly wait for timeouts, so more of them run at a time than there are cores.
	var jobs errgroup.Group
	jobs.SetLimit(*atOnce)
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		jobs.Go(func() error {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { runJob(t, seed) })
			return nil
		})
	}
	_ = jobs.Wait()
}

// A director leads one job through its scenario.
type director struct {
	scenario
	t     *testing.T
	ranks []*rpc.Client
	pids  []int
	// silent holds the ranks that are dead or stopped.
	silent map[int]bool
}

func runJob(t *testing.T, seed uint64) {
	d := &director{scenario: newScenario(seed), t: t, silent: map[int]bool{}}
	folder := t.TempDir()
	output := testenv.Must(os.Create(filepath.Join(folder, "output")))
	listener := testenv.Must(net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(folder, socketName)}))
	defer func() { testenv.Check(d.t, errors.Join(listener.Close(), output.Close())) }()
	config := launch.Config{
		Ranks: d.Ranks, Nodes: d.Nodes, Program: testenv.Must(os.Executable()), Stdout: output, Stderr: output,
		Args: []string{"-test.run=^TestRandomFaults$", fmt.Sprint("-first=", seed)},
		Env:  []string{folderEnv + "=" + folder, "LD_LIBRARY_PATH=" + filepath.Dir(gputest.Library(t))},
	}
	ctx, cancel := context.WithCancel(t.Context())
	var job errgroup.Group
	job.Go(func() error {
		status, err := launch.Run(ctx, config)
		if err == nil && status != watchdog.ExitStatus {
			err = fmt.Errorf("the job ended with status %d", status)
		}
		return err
	})
	defer func() {
		if t.Failed() {
			cancel()
		}
		defer time.AfterFunc(timeLimit, func() {
			t.Error("the launcher did not end")
			cancel()
		}).Stop()
		if err := job.Wait(); err != nil {
			t.Error(err)
		}
		printed := string(testenv.Must(os.ReadFile(output.Name())))
		if t.Failed() || strings.Contains(printed, problemMark) || strings.Contains(printed, "DATA RACE") {
			t.Errorf("%+v\n%s\nThe seed does not fix the schedule. To repeat it until it fails:\n"+
				"\tgo test ./runtime/internal/faultsuite -first %d -seeds 1 -count 20 -failfast", d.scenario, printed, seed)
		}
	}()
	d.accept(listener)
	d.direct()
}

func (d *director) accept(listener *net.UnixListener) {
	testenv.Check(d.t, listener.SetDeadline(time.Now().Add(timeLimit)))
	d.ranks, d.pids = make([]*rpc.Client, d.Ranks), make([]int, d.Ranks)
	for range d.Ranks {
		conn, err := listener.Accept()
		testenv.Check(d.t, err)
		client := rpc.NewClient(conn)
		d.t.Cleanup(func() { _ = client.Close() })
		var who [2]int
		testenv.Check(d.t, call(client, "Identify", 0, &who))
		d.ranks[who[0]], d.pids[who[0]] = client, who[1]
	}
}

func (d *director) direct() {
	d.commandAll("Settle", 0)
	d.commandAll("StartTeam", 0)
	for i, f := range d.Faults {
		d.commandAll("Expect", i+1)
		time.Sleep(f.Delay)
		switch f.Cause {
		case watchdog.PeerLost:
			d.signal(f.Victim, syscall.SIGKILL)
		case watchdog.PeerStalled:
			d.signal(f.Victim, syscall.SIGSTOP)
		default:
			d.command(f.Victim, "BreakGPU", i)
		}
		if !f.Overlaps || i == len(d.Faults)-1 {
			d.commandAll("Settle", i+1)
			d.commandAll("StartTeam", i+1)
		}
	}
	d.commandAll("StopWork", 0)
	d.commandAll("AwaitSafety", true)
	frozen := slices.DeleteFunc(slices.Clone(d.Faults), func(f fault) bool { return !f.freezes() })
	d.commandAll("ExpectEnding", 0)
	if d.Ending != left {
		for _, f := range frozen {
			d.end(f)
		}
		d.commandAll("AwaitSafety", false)
	}
	d.commandAll("Close", 0)
	for rank, client := range d.ranks {
		testenv.Check(d.t, client.Close())
		// The launcher would do this, but only after ten seconds.
		if d.Ending == left && slices.ContainsFunc(frozen, func(f fault) bool { return f.Victim == rank && d.silent[rank] }) {
			d.signal(rank, syscall.SIGKILL)
		}
	}
}

// end kills or resumes a frozen victim.
func (d *director) end(f fault) {
	switch {
	case d.Ending == killed:
		d.signal(f.Victim, syscall.SIGKILL)
	case f.Cause == watchdog.GPUStalled:
		d.command(f.Victim, "ResumeGPU", 0)
	default:
		d.signal(f.Victim, syscall.SIGCONT)
		d.command(f.Victim, "ExpectEnding", 0)
		d.command(f.Victim, "StopWork", 0)
	}
}

func (d *director) signal(rank int, signal syscall.Signal) {
	testenv.Check(d.t, syscall.Kill(d.pids[rank], signal))
	d.silent[rank] = signal != syscall.SIGCONT
}

func (d *director) command(rank int, method string, argument any) {
	d.t.Helper()
	if err := call(d.ranks[rank], method, argument, new(bool)); err != nil {
		d.t.Fatalf("rank %d: %v", rank, err)
	}
}

// commandAll calls a method of every rank that can answer, at once.
func (d *director) commandAll(method string, argument any) {
	d.t.Helper()
	var calls sync.WaitGroup
	for rank, client := range d.ranks {
		if d.silent[rank] {
			continue
		}
		calls.Go(func() {
			if err := call(client, method, argument, new(bool)); err != nil {
				d.t.Errorf("rank %d: %v", rank, err)
			}
		})
	}
	calls.Wait()
	if d.t.Failed() {
		d.t.FailNow()
	}
}

// call calls a method of a rank. It waits longer than timeLimit, so that the rank can time out first and say what it
// waited for.
func call(client *rpc.Client, method string, argument, reply any) error {
	select {
	case done := <-client.Go("Rank."+method, argument, reply, nil).Done:
		if done.Error != nil {
			return fmt.Errorf("%s(%v): %w", method, argument, done.Error)
		}
		return nil
	case <-time.After(timeLimit * 3 / 2):
		return fmt.Errorf("%s(%v) did not return", method, argument)
	}
}
