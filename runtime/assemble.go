package runtime

import (
	"cmp"
	"context"
	"sync"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/collective"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/core/progress"
	"github.com/sluice/sluice/internal/dma/engine"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/task"
	"github.com/sluice/sluice/internal/watchdog/monitor"
)

// maxCopiers is the most threads that share large copies: more add little
// memory bandwidth.
const maxCopiers = 4

// mostRanksPerCore is the largest crowd whose pollers take turns. In a larger one most
// turns find nothing, and it is quicker to sleep.
const mostRanksPerCore = 40

var actions = map[string]monitor.Action{
	flags.ActionExit: monitor.Exit, flags.ActionError: monitor.Error, flags.ActionWarn: monitor.Warn, flags.ActionFreeze: monitor.Freeze,
}

func (rt *Runtime) touchLock() {
	rt.node.Lock()
	defer rt.node.FlushAndUnlock()
}

// assemble wires the parts together, and starts them.
func (b *builder) assemble(everyone roster) {
	rt, s, env, transports := b.Runtime, b.settings, b.env, b.transports
	identity := auth.Identity{
		Rank: rt.Rank(), Secret: rt.job.Secret, Incarnations: column(everyone, func(c *card) uint32 { return c.incarnation }),
	}
	identity.Short = func(err error) { rt.monitor.Short(err) }
	if s.TLS {
		identity.Key = auth.NewKey(rt.job.Secret)
	}
	book := ledger.New(rt.Rank(), rt.Size())
	index := everyone.localRank()
	share := everyone.coreShare(everyone.own)
	// Ranks that share a process cannot hand each other a core by yielding their threads.
	crowded := share.oversubscribed()
	if crowded && (!env.ownsProcess || share.ranks > mostRanksPerCore*share.cores) {
		env.spin = 0
	}
	gpus := everyone.divideGPUs()[rt.Rank()]
	netLog := rt.logs.Logger(flags.LogNet)
	everyone.noteContainers(netLog)
	var unmappable sync.Once
	b.space.Join(rt.Rank(), identity.Incarnations, everyone.memoryOf, func(rank int, err error) {
		unmappable.Do(func() {
			netLog.Warn("cannot map another rank's memory, so copies to it take a slower path", "peer", rank, "reason", err)
		})
	})

	contacts := everyone.contacts()
	announce := b.assembleRecorder(everyone.jobID(), contacts[rt.Rank()], book)
	rt.monitor = monitor.New(monitor.Config{
		Identity: identity, Endpoint: b.endpoint, Launcher: rt.job.Launcher, Recorder: rt.recorder,
		Contacts: contacts, Announce: announce,
		Ledger: book, Pool: rt.pool.Snapshot, GPUs: len(gpus), PipelineDepth: link.PipelineDepth, RanksPerCore: share.ranks / share.cores,
		Devices: func() []snapshot.GPU { return rt.engine.GPUStatus() },
		Warn:    s.Warn, Timeout: s.Timeout, Idle: s.Idle, Action: actions[s.Action], Stderr: env.stderr, ReportFile: s.Report,
		Witness: rt.witness, Rule: rt.rule, Remedy: func(remedy snapshot.Remedy) { rt.core.Remedy(remedy) },
		ProcessorTime: env.processorTime, TouchLock: rt.touchLock,
		Confirmed: func(rank int, confirmed ledger.Confirmations) { rt.core.ReceiveConfirmations(rank, confirmed) },
		PeerLeft:  func() { rt.world.engine.Dissolve() },
		Tell:      b.onReport, Exit: env.exit, Stop: env.stop,
	})
	rt.node = progress.NewNode(link.Config{
		Identity: identity, Transports: transports, Bell: b.bell, Unshared: &unmappable,
		Routes: func(peer int) []link.Route { return everyone.routes(peer, transports) },
		Pool:   rt.pool, Log: netLog, Batch: s.Batch, Checksum: s.Checksum, Broken: rt.monitor.Nudge,
		Counters: book.LinkCounters, CreditStalls: &book.CreditStalls,
	}, progress.Config{
		Spin: env.spin, Oversubscribed: crowded && env.spin > 0, OneCore: env.cores.count == 1,
	})
	rt.core = ops.NewCore(rt.node, book, identity.Incarnations, s.InFlight)
	rt.world.engine = collective.NewEngine(rt.core, rt.monitor.ReportFinding, everyone.crowd)
	rt.world.core, rt.world.group = rt.core, rt.world.engine.World()
	workers := cmp.Or(s.CPUs, max(share.cores/share.ranks, 1))
	rt.noResult.rt = rt
	rt.tasks = task.NewEngine(context.WithValue(context.Background(), runtimeKey{}, rt), rt.core, workers, rt.runOnGPU)
	config := engine.Config{Space: b.space, Pool: rt.pool, Logs: rt.logs, Driver: b.driver, GPUs: gpus, GPULimitBytes: s.GPULimit}
	config.Near, config.LogsForHost, config.Network = everyone.near, index == 0, b.remoteWrites(everyone)
	config.MayMap = func(a, b int) bool {
		first, second := &everyone.cards[a], &everyone.cards[b]
		return first.mappable && second.mappable && first.sharesHost(second)
	}
	config.Copiers = min(workers, share.cores, env.cores.count, maxCopiers)
	rt.engine = engine.NewEngine(rt.core, config)
	rt.core.OnVerdict(func(*ops.Verdict) { rt.engine.EndRoutes() })
	b.startTelemetry(book, everyone.jobID(), index)
	rt.node.Start()
	rt.monitor.Start()
	b.startRecorder()
	rt.monitor.AwaitLifelines()
}
