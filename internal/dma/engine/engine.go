package engine

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/job/flags"

	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/core/progress"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/observe/logging"
)

// Config is wiring for package runtime.
type Config struct {
	// Space and Pool pass to the engine, which closes them.
	Space *mem.Space
	Pool  *link.Pool
	Logs  *logging.Logs
	// Copiers is how many goroutines share large copies.
	Copiers int
	// GPUs are the ordinals, in Driver, of this rank's devices.
	Driver *device.Driver
	GPUs   []int
	// GPULimitBytes caps the regions of each GPU, unless it is negative.
	GPULimitBytes int64
	// Near reports whether a rank's GPUs may share memory with this one's.
	Near func(rank int) bool
	// MayMap reports whether two ranks might map each other's host memory.
	MayMap  func(a, b int) bool
	Network Network
	// LogsForHost is set on one rank of each machine, which says what all would.
	LogsForHost bool
}

// An Engine carries out the copies of one rank. It is wiring for package runtime.
type Engine struct {
	rank   int
	core   *ops.Core
	node   *progress.Node
	ledger *ledger.Ledger
	space  *mem.Space
	pool   *link.Pool
	mayMap func(a, b int) bool

	logs                    *logging.Logs
	dmaLog, planLog, gpuLog *slog.Logger
	// verbose is set if each copy is logged.
	verbose bool

	// gate keeps space open for the calls that use it without the lock.
	gate    gate
	devices devices
	copier  copier
	// reducing is held while host memory is reduced into. It may be taken while
	// holding the node's lock.
	reducing sync.Mutex

	// The node's lock guards the rest.
	running      fifo.List[*copyOp]
	spare        fifo.FreeList[copyOp]
	sinks        []*sink // by sender
	staging      staging
	packers      []*gpuPacker
	requests     requests
	series       fifo.List[*series]
	mill         mill
	sharing      sharing
	writing      writing
	spareFlushes fifo.FreeList[flush]
	// parted holds the pairs of this rank's GPUs that lack peer access.
	parted  map[[2]int32]*parting
	streams fifo.List[*streamWait]
	// closedLinks is by the peer's rank.
	closedLinks map[int]*closedLink
	// ruled is closed, and replaced, by each ruling and each confirmation.
	ruled chan struct{}
}

// NewEngine returns an Engine. Call it before the core's node starts.
func NewEngine(core *ops.Core, config Config) *Engine {
	node := core.Node
	e := &Engine{
		rank: node.Rank(), core: core, node: node, ledger: core.Ledger, space: config.Space, pool: config.Pool, logs: config.Logs,
		dmaLog: config.Logs.Logger(flags.LogDMA), planLog: config.Logs.Logger(flags.LogPlan), gpuLog: config.Logs.Logger(flags.LogGPU),
		gate:    gate{empty: make(chan struct{}, 1)},
		devices: devices{driver: config.Driver, ordinals: config.GPUs, limitBytes: config.GPULimitBytes, spokesman: config.LogsForHost},
		sharing: newSharing(config.Near), parted: map[[2]int32]*parting{},
		sinks:    make([]*sink, node.Ranks()),
		requests: newRequests(), mayMap: config.MayMap, closedLinks: map[int]*closedLink{}, ruled: make(chan struct{}),
	}
	e.verbose = e.dmaLog.Enabled(context.Background(), slog.LevelInfo) || e.planLog.Enabled(context.Background(), slog.LevelInfo)
	e.ledger.Copies.Elsewhere = e.countMoves
	node.HandleItems(wire.Put, e.onPut)
	node.HandleItems(wire.Offer, e.onOffer)
	node.Handle(wire.Unshare, e.onUnshare)
	node.Handle(wire.Unshared, e.onUnshared)
	node.Handle(wire.Request, e.onRequest)
	node.Handle(wire.Done, e.onDone)
	node.Handle(wire.StopCopy, e.onStopCopy)
	e.startWriting(config.Network)
	node.OnCredit(wire.Work, e.sendRequests)
	node.AfterPoll(e.submitStage)
	core.OnVerdict(e.rule)
	core.OnRecheck(e.review)
	e.copier.start(config.Copiers, node, &e.ledger.Copier)
	return e
}

// Counts returns how many copies this rank has started and how many have failed,
// and those completed by the name of their path.
func (e *Engine) Counts() (started, failed uint64, completed map[string]uint64) {
	started, _, byPath := e.ledger.Copies.Load()
	completed = map[string]uint64{}
	for code, n := range byPath {
		if n > 0 {
			completed[region.Path(code).String()] = n
		}
	}
	return started, e.ledger.Copies.Failed.Load(), completed
}

// PathName returns the name of the path that the ledger knows by a code.
func (*Engine) PathName(code uint8) string { return region.Path(code).String() }

// Stop returns once this rank writes no other rank's memory. The core must have
// been halted.
func (e *Engine) Stop() {
	e.gate.shut()
	e.space.StopMoves()
	e.copier.stop()
}

// Close frees the rank's memory, after Stop and once the node has closed. The network and
// each GPU get the same patience. If one outlasts it, or a task is still running, the
// memory stays mapped.
func (e *Engine) Close(patience time.Duration, taskRunning bool) error {
	e.node.Lock()
	e.mill.closed = true
	e.node.FlushAndUnlock()
	deregistered := e.closeWriting(patience)
	err := e.devices.close(patience)
	if taskRunning || !deregistered || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	e.gate.wait()
	e.sharing.calls.Wait()
	e.node.Lock()
	defer e.node.FlushAndUnlock()
	e.node.RunCompletions() // The GPUs' last batches return their buffers.
	e.staging.close()
	e.space.Close()
	return errors.Join(err, e.pool.Close())
}
