// Package runtime is what an application imports to use Sluice: it runs tasks and moves
// data between the host and GPU memories of the processes (ranks) of a job. Every
// operation completes, or fails with its cause named.
//
//	rt, err := runtime.Init(ctx, os.Args[1:])
//	grid, err := runtime.Alloc[float64](rt, rt.HostMemory(), 30, 30)
//	grids, err := runtime.AllGather(ctx, rt.World(), grid)
//	if rt.Rank() == 4 {
//		err = rt.Wait(ctx, rt.Copy(ctx, grids[7], grids[0], runtime.Label("halo")))
//	}
//	err = rt.Close()
//
// Start the ranks with "sluice run", srun or mpirun, or one by one as docs/clusters.md
// describes. A program started by itself is a job of one rank. Everything here is safe
// for concurrent use, except that collectives are matched by the order of their calls.
package runtime

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/collective/message"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/core/progress"
	"github.com/sluice/sluice/internal/dma/engine"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/job/membership"
	"github.com/sluice/sluice/internal/job/networks"
	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/observe/logging"
	"github.com/sluice/sluice/internal/observe/recorder"
	"github.com/sluice/sluice/internal/observe/status"
	"github.com/sluice/sluice/internal/observe/telemetry"
	"github.com/sluice/sluice/internal/task"
	"github.com/sluice/sluice/internal/untyped"
	"github.com/sluice/sluice/internal/watchdog/monitor"
	"github.com/sluice/sluice/netbuf"
)

// closeStepTimeout is how long Close waits for the tasks, the network or a GPU to finish. Each step has its own
// timeout, so a slow one never makes a later one fail.
const closeStepTimeout = 5 * time.Second

// A Runtime is one rank's part in a job.
type Runtime struct {
	job       rendezvous.Job
	members   membership.Table
	settings  *flags.Settings
	args      []string
	logs      *logging.Logs
	listeners networks.Listeners
	// interfaces has the host's addresses and routes, as they were during Init.
	interfaces membership.Interfaces
	// If driver is nil, noGPU says why the rank has no GPU.
	driver *device.Driver
	noGPU  error

	pool     *link.Pool
	node     *progress.Node
	core     *ops.Core
	engine   *engine.Engine
	messages *message.Engine
	tasks    *task.Engine
	// untyped has the same parts, for the calls that other languages share.
	untyped  untyped.Rank
	noResult resultBox
	states   []stateSlot
	world    Group
	monitor  *monitor.Monitor
	recorder *recorder.Recorder
	// status is nil if the rank does not answer "sluice status".
	status *status.Server
	// telemetry is nil if there is nothing to export.
	telemetry *telemetry.Telemetry

	// The first Close sets closing, and closes closed once it has set closeErr.
	closing  atomic.Bool
	closed   chan struct{}
	closeErr error
	// taskRunning is set if a task outlasted shutDown, and may still use the rank's memory.
	taskRunning bool
}

// Rank returns this process's number in the job, from 0.
func (rt *Runtime) Rank() int { return rt.job.Rank }

// Size returns the number of ranks in the job.
func (rt *Runtime) Size() int { return rt.job.Size }

// Args returns the arguments that Init left for the application.
func (rt *Runtime) Args() []string { return slices.Clone(rt.args) }

// Close ends this rank's part in the job, as MPI_Finalize does. Every rank must call it, and a
// task must not. It waits until all ranks have called it and every operation of the job has
// ended. Meanwhile the rank still runs the tasks that it is sent, and only those tasks may submit
// more operations. Close fails any operation that waits for a user event which nothing can trigger any more.
//
// After a verdict that a rank is lost, Close waits only for the other ranks, and returns that
// verdict. Otherwise it returns the first failure that nobody waited for, or nil. The rank's
// regions, and any slices of them, are invalid afterwards. Later calls return what the first did.
func (rt *Runtime) Close() error {
	if !rt.closing.Swap(true) {
		rt.closeErr = rt.shutDown(ledger.Caller(), rt.release)
		close(rt.closed)
	}
	<-rt.closed
	return rt.closeErr
}

// shutDown does the work of Close. It calls release when the rank's memory is no longer in use.
func (rt *Runtime) shutDown(site ledger.Site, release func() error) error {
	rt.engine.EndCachedMoves()
	rt.monitor.Closing(site)
	quiet, verdict := rt.world.engine.Quiesce(site)
	rt.monitor.NoteJobIsQuiet()
	rt.node.Lock()
	rt.node.ExpectDepartures()
	unobserved := rt.core.Unobserved()
	rt.node.FlushAndUnlock()
	if quiet {
		// Every rank closes its IPC handles to the others' GPU memory before any rank frees its own.
		ctx, cancel := context.WithTimeout(context.Background(), closeStepTimeout)
		defer cancel()
		rt.engine.CloseImports(ctx)
		rt.world.engine.Leave()
	}

	rt.core.Halt()
	ctx, cancel := context.WithTimeout(context.Background(), closeStepTimeout)
	defer cancel()
	tasksErr := rt.tasks.Close(ctx)
	rt.taskRunning = tasksErr != nil
	rt.closeRecorder()
	// The engine stops first: once the monitor has closed, the other ranks assume that this
	// one no longer writes their memory.
	rt.engine.Stop()
	rt.monitor.Close(quiet)
	rt.node.Close(ops.ErrClosed)
	rt.telemetry.Close()
	cleanupErr := errors.Join(tasksErr, release(), rt.logs.Close(), rt.job.Launcher.Close())
	switch {
	case verdict != nil && unobserved != nil && unobserved.Err.Code == fault.Invalid:
		// A refused call may be what led to the verdict, and nothing else would show it.
		return fmt.Errorf("%w; nobody waited for this failure: %s", verdict.In("Close"), unobserved.Err.Text)
	case verdict != nil:
		return verdict.In("Close")
	case unobserved != nil:
		return unobserved
	}
	return cleanupErr
}

func (rt *Runtime) release() error { return rt.engine.Close(closeStepTimeout, rt.taskRunning) }

// Stats are a rank's counts so far.
type Stats struct {
	// Started counts the copies, fills and reductions that this rank requested and whose
	// preconditions were met. Each is later counted as Completed or Failed too.
	Started, Completed, Failed uint64
	// Paths counts the completed copies by the name of their [dma.Path].
	Paths map[string]uint64
	// Pool describes the output buffers.
	Pool netbuf.Stats
}

// Stats returns the rank's counts. It works after Close too.
func (rt *Runtime) Stats() Stats {
	s := Stats{Pool: rt.pool.Stats()}
	s.Started, s.Failed, s.Paths = rt.engine.Counts()
	for _, n := range s.Paths {
		s.Completed += n
	}
	return s
}
