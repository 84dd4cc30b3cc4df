// Package engine carries out the copies, fills and reductions of one rank. A copy has these stages:
//
//  1. Its regions are checked and described by a datapath.Spec (submit.go). If it is small and this rank can address
//     both ends, the caller does it at once (immediate.go).
//  2. Otherwise it is admitted, gets an event, and waits for its preconditions (submit.go).
//  3. The planner chooses its path (planner.go), its memory is pinned, and the path starts (copy.go).
//  4. The path moves the bytes. Packages hostcopy, gpucopy, staging, ipc and rdma are paths, and so is a stream over
//     the link (stream.go, and sink.go at the destination). If the source is another rank's, this rank sends that rank
//     a request (request.go), and that rank starts at stage 3 (serve.go).
//  5. The memory is released (copy.go), and the event fires (submit.go).
//
// A copy of several fields, blocks or indexed rows is checked in transfer.go, and runs as a series of pieces
// (series.go, pieces.go). verdict.go fails copies after a verdict, and waits until their memory is safe. The engine
// also allocates and attaches memory (memory.go), opens the GPUs (gpus.go), and orders operations with the
// application's CUDA streams (gpustream.go). Collectives and messages have their copies done as parts (part.go),
// and may need memory of their own (scratch.go). A copy may signal a counter (signal.go).
//
// The exported methods take the rank's lock themselves, except in part.go. Callers of the others must hold it, unless
// the method takes it or its comment says otherwise.
package engine

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/counter"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/gpucopy"
	"github.com/sluice/sluice/internal/dma/hostcopy"
	"github.com/sluice/sluice/internal/dma/ipc"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/dma/rdma"
	"github.com/sluice/sluice/internal/dma/staging"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// Config has what an Engine needs besides the core.
type Config struct {
	// The engine closes Space and Pool.
	Space *mem.Space
	Pool  *link.Pool

	DMALog, PlanLog, GPULog *slog.Logger
	// LogsForHost is set on one rank of each host, which logs the notices that apply to all of them.
	LogsForHost bool
	// Copiers is how many threads share large host copies.
	Copiers int
	// GPUs are the ordinals, in Driver, of this rank's devices.
	Driver *device.Driver
	GPUs   []int
	// GPULimitBytes caps the regions of each GPU, unless it is negative.
	GPULimitBytes int64
	// MayShareMemory reports whether two ranks might map each other's host memory, and open each other's GPU memory.
	MayShareMemory func(a, b int) bool
	Network        rdma.Network
}

// An Engine carries out the copies of one rank.
type Engine struct {
	datapath.Env
	config Config
	// verbose is set if each copy is logged.
	verbose bool
	planner planner
	gpus    gpus

	host    *hostcopy.Copier
	gpu     *gpucopy.Copier
	staging *staging.Stager
	ipc     *ipc.Copier
	rdma    *rdma.Copier
	// unlocked counts what copies memory without the rank's lock: the goroutines of the running series, and the jobs.
	unlocked sync.WaitGroup

	// The rank's lock guards the rest.
	active      fifo.List[*activeCopy]
	series      fifo.List[*series]
	streamWaits fifo.List[*streamWait]
	sinks       link.PerLane[sink]
	requests    requests
	// jobs counts the unfinished calls of RunUnlocked.
	jobs int

	spareRequested fifo.FreeList[requestedCopy]
	spareServed    fifo.FreeList[servedCopy]
	sparePieces    fifo.FreeList[piece]

	closedLinks map[int]*closedLink // by the peer's rank
	// rechecked is closed, and replaced, after each verdict and each confirmation.
	rechecked   chan struct{}
	onConfirmed []func()
}

// NewEngine returns an Engine. Call it before Node.Start.
func NewEngine(core *ops.Core, config Config) *Engine {
	node := core.Node
	e := &Engine{
		Env: datapath.Env{
			Rank: node.Rank(), Core: core, Node: node, Ledger: core.Ledger, Space: config.Space,
			DMALog: config.DMALog, GPULog: config.GPULog,
		},
		config: config, planner: planner{rank: node.Rank(), mayShareMemory: config.MayShareMemory, network: config.Network},
		requests:    newRequests(),
		closedLinks: map[int]*closedLink{}, rechecked: make(chan struct{}),
	}
	e.verbose = config.DMALog.Enabled(context.Background(), slog.LevelInfo) || config.PlanLog.Enabled(context.Background(), slog.LevelInfo)
	e.Confirm = e.confirm
	// A collective checks its source and sends it in one hold of the lock, and cannot take the bytes back afterwards.
	// A copy with a signal does the same in one step of a bulk lane.
	e.Space.AwaitReaders = func() {
		node.Lock()
		node.AwaitSteps()
		node.FlushAndUnlock()
	}
	e.host = hostcopy.New(&e.Env, config.Copiers)
	e.gpu = gpucopy.New(&e.Env, e.host)
	e.staging = staging.New(&e.Env, e.host)
	e.ipc = ipc.New(&e.Env)
	e.rdma = rdma.New(&e.Env, e.host, config.Network)

	e.Ledger.Copies.Elsewhere = e.countMoves
	node.HandleItems(wire.Put, e.onPut)
	node.HandleItems(wire.PutPiece, e.onPutPiece)
	node.HandleItems(wire.Reserve, e.onReserve)
	node.Handle(wire.Request, e.onRequest)
	node.Handle(wire.Done, e.onDone)
	node.Handle(wire.StopCopy, e.onStopCopy)
	node.OnCredit(wire.Work, e.sendQueuedRequests)
	core.OnVerdict(e.onVerdict)
	core.OnRecheck(e.recheck)
	e.Counters = counter.NewTable(core, e.Separated)
	e.OnConfirmed(e.Counters.Recheck)
	return e
}

// Counts returns how many copies this rank has started, how many have failed, and how many each path has completed.
func (e *Engine) Counts() (started, failed uint64, completed map[string]uint64) {
	started, _, byPath := e.Ledger.Copies.Load()
	completed = map[string]uint64{}
	for code, n := range byPath {
		if n > 0 {
			completed[region.Path(code).String()] = n
		}
	}
	return started, e.Ledger.Copies.Failed.Load(), completed
}

// CloseImports returns once this rank has no other rank's GPU memory open, or when ctx ends. The job must be idle.
func (e *Engine) CloseImports(ctx context.Context) {
	closed := make(chan struct{})
	e.Node.Lock()
	e.ipc.CloseImports(func(int, uint64) bool { return true }, func() { close(closed) })
	e.Node.FlushAndUnlock()
	select {
	case <-closed:
	case <-ctx.Done():
	}
}

// Stop returns once this rank writes no other rank's memory. The core must have been halted.
func (e *Engine) Stop() {
	e.SpaceUsers.Close()
	e.Space.StopMoves()
	e.unlocked.Wait()
	e.host.Stop()
}

// Close frees the rank's memory, after Stop and Node.Close. The timeout applies separately to the network and to each
// GPU. If one of them times out, or a task is still running, the memory stays mapped.
func (e *Engine) Close(timeout time.Duration, taskRunning bool) error {
	e.Node.Lock()
	e.Closing = true
	e.Node.FlushAndUnlock()
	deregistered := e.rdma.Close(timeout)
	err := e.gpus.close(timeout)
	if taskRunning || !deregistered || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	e.SpaceUsers.Wait()
	e.Background.Wait()
	e.Node.Lock()
	defer e.Node.FlushAndUnlock()
	e.Node.RunCompletions() // The GPUs' last batches return their buffers.
	e.staging.Close()
	e.Space.Close()
	return errors.Join(err, e.config.Pool.Close())
}
