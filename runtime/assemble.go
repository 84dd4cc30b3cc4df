package runtime

import (
	"cmp"
	"context"
	"sync"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/collective"
	"github.com/sluice/sluice/internal/collective/message"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/core/progress"
	"github.com/sluice/sluice/internal/dma/engine"
	"github.com/sluice/sluice/internal/dma/rdma"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/job/membership"
	"github.com/sluice/sluice/internal/job/networks"
	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/task"
	"github.com/sluice/sluice/internal/untyped"
	"github.com/sluice/sluice/internal/watchdog/monitor"
	"github.com/sluice/sluice/watchdog"
)

// maxCopiers is the most threads that share large copies: more add little memory bandwidth.
const maxCopiers = 4

// maxLinkThreads is the most threads that help to read and write the links. It is enough to fill eight interfaces in both
// directions, together with the thread that polls.
const maxLinkThreads = 15

// On an oversubscribed host, ranks take turns to poll. With more than maxPollersPerCore, most
// turns find nothing, and it is quicker to sleep.
const maxPollersPerCore = 40

func init() {
	networks.PlacementOf = func(of any) networks.Placement {
		rt := of.(*Runtime)
		p := rt.listeners.Describe(rt.members, rt.settings.Interfaces, rt.gpuAddresses())
		p.Launcher = rt.job.Origin
		return p
	}
	networks.LanesOf = func(of any, peer int) []snapshot.Lane { return of.(*Runtime).core.Ledger.View(peer).Lanes }
}

// assemble makes the parts of the rank, connects them, and starts them. Where a part needs one that is made later, it
// gets a closure, which it calls only once all the parts have started.
func (b *builder) assemble() {
	rt, s := b.Runtime, b.settings
	identity := auth.Identity{Rank: rt.Rank(), Secret: rt.job.Secret, Incarnations: rt.members.Incarnations()}
	identity.OnFDShortage = func(err error) { rt.monitor.NoteFDShortage(err) }
	if s.TLS {
		identity.Key = auth.NewKey(rt.job.Secret)
	}
	rankLedger := ledger.New(rt.Rank(), rt.Size())
	share := rt.members.CoreShare(rt.Rank())
	gpus := rt.members.DivideGPUs()[rt.Rank()]
	workers := cmp.Or(s.CPUs, max(share.Cores/share.Ranks, 1))

	b.assembleMonitor(identity, rankLedger, share, len(gpus))
	b.assembleLinks(identity, rankLedger, share)
	rt.core = ops.NewCore(rt.node, rankLedger, identity.Incarnations, s.InFlight)
	rt.noResult.rt = rt
	rt.tasks = task.NewEngine(context.WithValue(context.Background(), runtimeKey{}, rt), rt.core, workers, rt.runOnGPU)
	if len(rt.states) > 0 || b.host != nil {
		rt.tasks.Hold()
	}
	b.assembleEngine(gpus, min(workers, share.Cores, b.env.cores.Count, maxCopiers))
	collectives := collective.NewEngine(rt.engine, rt.members, rt.monitor.ReportFinding)
	rt.world = Group{rt: rt, engine: collectives, group: collectives.World()}
	rt.messages = message.NewEngine(rt.core, rt.engine)
	rt.untyped = untyped.Rank{
		Core: rt.core, Engine: rt.engine, Collectives: collectives, Messages: rt.messages, Tasks: rt.tasks, Logs: rt.logs,
		Abort: rt.abort, Release: rt.release,
		Leave: func(site ledger.Site) error { return rt.shutDown(site, func() error { return nil }) },
	}

	b.startTelemetry(rankLedger)
	rt.node.Start()
	rt.monitor.Start()
	b.startRecorder(rankLedger)
	rt.monitor.AwaitLivenessConns()
}

func (b *builder) assembleMonitor(identity auth.Identity, rankLedger *ledger.Ledger, share membership.CoreShare, gpus int) {
	rt, s, env, host := b.Runtime, b.settings, &b.env, b.host
	contacts := rt.members.Contacts()
	announce := b.assembleRecorder(contacts[rt.Rank()], rankLedger)
	rt.monitor = monitor.New(monitor.Config{
		Identity: identity, Endpoint: rt.listeners.Watchdog, Contacts: contacts, Launcher: rt.job.Launcher, Unsupervised: rt.job.Unsupervised,
		Recorder: rt.recorder, Announce: announce, Stderr: env.stderr, ReportFile: s.Report,
		Warn: s.Warn, Timeout: s.Timeout, Idle: s.Idle, Grace: s.Grace, Action: s.Action,
		Ledger: rankLedger, Pool: rt.pool.Snapshot, GPUs: gpus, PipelineDepth: link.PipelineDepth, RanksPerCore: share.Ranks / share.Cores,
		ProcessorTime: env.processorTime, OnReport: b.onReport, Exit: env.exit, Stop: env.stop,
		Devices: func() []snapshot.GPU { return rt.engine.GPUStatus() },
		Export: func(report *watchdog.Report, ending bool) <-chan struct{} {
			return rt.telemetry.Verdict(report, ending)
		},
		Apply: func(report *watchdog.Report, ending bool) {
			if ending && host != nil {
				host.Ending(report, rt.Rank(), s.Grace)
			}
			rt.core.ApplyVerdict(report, ending)
			rt.telemetry.Flush() // The process may end without Close.
		},
		Flush: func() {
			if host != nil {
				host.Flush()
			}
		},
		Remedy:    func(remedy snapshot.Remedy) { rt.core.Remedy(remedy) },
		Confirmed: func(rank int, confirmed ledger.Confirmations) { rt.core.ReceiveConfirmations(rank, confirmed) },
		PeerLeft:  func() { rt.world.engine.NotePeerLeft() },
		Reconnect: func(peer int, lane snapshot.LaneNumber, reason string) { rt.node.Reconnect(peer, lane, reason) },
		TouchLock: func() {
			rt.node.Lock()
			rt.node.FlushAndUnlock()
		},
	})
}

// assembleLinks connects the rank to its peers: by links, and by mapping the memory of those on its host.
func (b *builder) assembleLinks(identity auth.Identity, rankLedger *ledger.Ledger, share membership.CoreShare) {
	rt, s, spin := b.Runtime, b.settings, b.env.spin
	// Ranks that share a process cannot hand each other a core by yielding their threads.
	if share.Oversubscribed() && (!b.env.ownsProcess || share.Ranks > maxPollersPerCore*share.Cores) {
		spin = 0
	}
	log := rt.logs.Logger(flags.LogNet)
	if lower, higher, found := rt.members.FirstSplitByContainers(); found && higher == rt.Rank() {
		log.Warn("ranks of one host are in different network or PID namespaces, so copies between them take a slower path", "peer", lower)
	}
	var unmappable sync.Once
	b.space.Join(rt.Rank(), identity.Incarnations, rt.members.MemoryOf, func(rank int, err error) {
		unmappable.Do(func() {
			log.Warn("cannot map another rank's memory, so copies to it take a slower path", "peer", rank, "reason", err)
		})
	})
	bulkRoutes := rt.bulkRoutesTo
	if !s.Reclaim {
		bulkRoutes = nil // Realm's policy gives each pair of ranks one connection, which keeps one buffer.
	}
	rt.node = progress.NewNode(link.Config{
		Identity: identity, Transports: rt.listeners.Data, Bell: b.bell, Unshared: &unmappable, Routes: rt.routesTo, BulkRoutes: bulkRoutes,
		Pool: rt.pool, Log: log, Batch: s.Batch, Checksum: s.Checksum, Broken: rt.monitor.Nudge,
		Counters: rankLedger.LinkCounters, CreditStalls: &rankLedger.CreditStalls,
	}, progress.Config{
		Spin: spin, Oversubscribed: share.Oversubscribed() && spin > 0, HomeCore: rt.members.HomeCore(), OneCore: b.env.cores.Count == 1,
		LinkThreads: min(max(share.Cores/share.Ranks, 1), b.env.cores.Count, maxLinkThreads+1) - 1,
	})
}

func (b *builder) assembleEngine(gpus []int, copiers int) {
	rt, s, members := b.Runtime, b.settings, b.members
	config := engine.Config{
		Space: b.space, Pool: rt.pool, LogsForHost: members.LocalRank() == 0, Copiers: copiers,
		DMALog: rt.logs.Logger(flags.LogDMA), PlanLog: rt.logs.Logger(flags.LogPlan), GPULog: rt.logs.Logger(flags.LogGPU),
		Driver: rt.driver, GPUs: gpus, GPULimitBytes: s.GPULimit, MayShareMemory: members.MayShareMemory,
	}
	for _, t := range rt.listeners.Data {
		// RDMA writes would bypass the checksums.
		if t.Network() == transport.UCX && !s.Checksum {
			config.Network = rdma.Network{Registrar: t.(transport.Registrar), BindCUDA: s.BindCUDA, Reaches: func(peer int) bool {
				return members.Reaches(peer, transport.UCX) && !members.Reaches(peer, transport.SHM)
			}}
		}
	}
	rt.engine = engine.NewEngine(rt.core, config)
	rt.core.OnVerdict(func(*ops.Verdict) { rt.engine.EndCachedMoves() })
}
