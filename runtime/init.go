package runtime

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"sync"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/boot"
	"github.com/sluice/sluice/internal/collective"
	"github.com/sluice/sluice/internal/detect"
	"github.com/sluice/sluice/internal/fault"
	"github.com/sluice/sluice/internal/flags"
	"github.com/sluice/sluice/internal/handshake"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/link"
	"github.com/sluice/sluice/internal/logging"
	"github.com/sluice/sluice/internal/mem"
	"github.com/sluice/sluice/internal/monitor"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/secure"
	"github.com/sluice/sluice/internal/task"
	"github.com/sluice/sluice/internal/telemetry"
	"github.com/sluice/sluice/internal/transport"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wiring"
	"github.com/sluice/sluice/netbuf"
	"github.com/sluice/sluice/watchdog"
)

// maxCopiers is the most threads that share large copies: more add little
// memory bandwidth.
const maxCopiers = 4

// Init joins this process to its job, and returns once every rank has. It takes
// Sluice's flags from args, which should not include the program's name, and
// leaves the rest in [Runtime.Args]. ctx bounds only the call.
func Init(ctx context.Context, args []string, options ...Option) (*Runtime, error) {
	if guest, ok := boot.GuestOf(ctx); ok {
		return start(ctx, guestEnvironment(guest), args, options)
	}
	job, err := findJob(ctx, options)
	if err != nil {
		return nil, err
	}
	env := processEnvironment(job)
	env.ownsProcess = true
	return start(ctx, env, args, options)
}

// A builder holds a Runtime's parts while they are being made.
type builder struct {
	*Runtime
	env       environment
	settings  *flags.Settings
	onReport  func(*watchdog.Report)
	providers telemetry.Providers
	// undo releases what has been acquired, should a later step fail.
	undo []func()

	situation  situation
	space      *mem.Space
	bell       transport.Bell
	transports []transport.Transport
	endpoint   transport.Endpoint
}

func start(ctx context.Context, env environment, args []string, options []Option) (_ *Runtime, err error) {
	b := &builder{Runtime: &Runtime{closed: make(chan struct{}), job: env.job}, env: env, bell: transport.NewBell()}
	b.onFailure(env.job.Launcher.Close)
	defer func() {
		if err != nil {
			for _, undo := range slices.Backward(b.undo) {
				undo()
			}
		}
	}()
	if err := b.configure(args, options); err != nil {
		return nil, fault.New(fault.Usage, "%w", err)
	}
	if err := b.acquire(ctx); err != nil {
		return nil, transport.ExplainShortage(err)
	}
	everyone, err := exchangeCards(ctx, &b.job, b.card(), b.settings)
	if err != nil {
		return nil, err
	}
	b.roster = everyone
	b.assemble(everyone)
	return b.Runtime, nil
}

func (b *builder) onFailure(release func() error) { b.undo = append(b.undo, func() { _ = release() }) }

func (b *builder) configure(args []string, given []Option) error {
	base := options{Settings: flags.Defaults()}
	for _, option := range given {
		if option.apply == nil {
			continue
		}
		if err := option.apply(&base); err != nil {
			return err
		}
	}
	parsed, err := flags.Parse(base.Settings, b.env.args, slices.Concat(base.parsed, args))
	if err != nil {
		return err
	}
	b.settings, b.args, b.onReport, b.providers = &parsed.Settings, parsed.Rest, base.onReport, base.providers
	return b.openLogs(base.logger, parsed.Notice)
}

// acquire does all that can fail on this rank alone, before any other relies on it.
func (b *builder) acquire(ctx context.Context) (err error) {
	s := b.settings
	if b.driver, b.noGPU, err = openDriver(ctx, &b.env, s); err != nil {
		return err
	}
	if b.pool, err = netbuf.NewPool(wiring.Token{}, s.BufferCount, s.BufferSize, s.Reclaim); err != nil {
		return fault.New(fault.Memory, "%w", err)
	}
	b.onFailure(b.pool.Close)
	if b.space, err = mem.NewSpace(s.HostLimit); err != nil {
		return err
	}
	b.undo = append(b.undo, b.space.Close)
	b.interfaces = s.Interfaces
	if b.situation, err = situate(&b.env, s, b.driver); err != nil {
		return err
	}
	if b.env.listen == nil {
		b.env.listen = b.listenSockets
	}
	if b.transports, b.endpoint, err = b.env.listen(s.Networks, b.bell); err != nil {
		return err
	}
	b.onFailure(b.endpoint.Close)
	for _, t := range b.transports {
		b.onFailure(t.Close)
	}
	return nil
}

func (b *builder) card() card {
	host, _ := os.Hostname()
	c := card{
		version: wire.Version, incarnation: 1 + rand.Uint32N(math.MaxUint32), //nolint:gosec // It is no secret.
		machine: b.env.machine, node: b.job.Node, cores: b.env.cores, situation: b.situation,
		mappable: allows(b.settings.Networks, flags.SHM), memory: b.space.Card(),
		monitor: monitor.Contact{Addr: b.endpoint.Addr(), Host: host, PID: os.Getpid()},
	}
	if b.env.memoryCard != nil {
		b.env.memoryCard(&c.memory)
	}
	for _, t := range b.transports {
		c.addrs[t.Network()] = t.Addr()
	}
	return c
}

var actions = map[string]monitor.Action{
	flags.ActionExit: monitor.Exit, flags.ActionError: monitor.Error, flags.ActionWarn: monitor.Warn, flags.ActionFreeze: monitor.Freeze,
}

// assemble wires the parts together, and starts them.
func (b *builder) assemble(everyone roster) {
	rt, s, env, transports := b.Runtime, b.settings, b.env, b.transports
	identity := handshake.Identity{
		Rank: rt.Rank(), Secret: rt.job.Secret, Incarnations: column(everyone, func(c *card) uint32 { return c.incarnation }),
	}
	identity.Short = func(err error) { rt.monitor.Short(err) }
	if s.TLS {
		identity.Key = secure.NewKey(rt.job.Secret)
	}
	book := ledger.New(rt.Rank(), rt.Size())
	index, neighbours := everyone.onMachine()
	// Ranks that share a process cannot hand each other a core by yielding their threads.
	crowded := neighbours > env.cores
	if crowded && !env.ownsProcess {
		env.spin = 0
	}
	var gpus []int
	if b.driver != nil {
		gpus = shareGPUs(s, b.driver.Count(), index, neighbours)
	}
	netLog := rt.logs.Logger(logging.Net)
	everyone.noteContainers(netLog)
	var unmappable sync.Once
	b.space.Join(rt.Rank(), identity.Incarnations, everyone.memoryOf, func(rank int, err error) {
		unmappable.Do(func() {
			netLog.Warn("cannot map another rank's memory, so copies to it take a slower path", "peer", rank, "reason", err)
		})
	})

	b.assembleRecorder(everyone, book)
	rt.monitor = monitor.New(monitor.Config{
		Identity: identity, Endpoint: b.endpoint, Launcher: rt.job.Launcher, Recorder: rt.recorder,
		Contacts: column(everyone, func(c *card) monitor.Contact { return c.monitor }),
		Ledger:   book, Pool: rt.pool.Snapshot, GPUs: len(gpus), PipelineDepth: link.PipelineDepth, RanksPerCore: neighbours / env.cores,
		Devices: func() []detect.GPU { return rt.engine.GPUStatus() },
		Warn:    s.Warn, Timeout: s.Timeout, Idle: s.Idle, Action: actions[s.Action], Stderr: env.stderr, ReportFile: s.Report,
		Witness: rt.witness, Rule: rt.rule,
		PeerLeft: func() { rt.world.engine.Dissolve() },
		Tell:     b.onReport, Exit: env.exit, Stop: env.stop,
	})
	rt.node = link.NewNode(link.Config{
		Identity: identity, Transports: transports, Bell: b.bell, Unshared: &unmappable,
		Routes: func(peer int) []link.Route { return everyone.routes(peer, transports) },
		Pool:   rt.pool, Ledger: book, Log: netLog, Batch: s.Batch, Checksum: s.Checksum, Broken: rt.monitor.Nudge,
		Spin: env.spin, Crowded: crowded && env.spin > 0,
	})
	rt.core = ops.NewCore(rt.node, book, identity.Incarnations, s.InFlight)
	rt.world.engine = collective.NewEngine(rt.core, rt.monitor.Accuse, everyone.crowd)
	rt.world.group = rt.world.engine.World()
	cores := max(env.cores/neighbours, 1)
	rt.noResult.rt = rt
	rt.tasks = task.NewEngine(context.WithValue(context.Background(), runtimeKey{}, rt), rt.core, cmp.Or(s.CPUs, cores), rt.runOnGPU)
	config := dma.Config{Space: b.space, Pool: rt.pool, Logs: rt.logs, Driver: b.driver, GPUs: gpus, GPULimitBytes: s.GPULimit}
	config.Near, config.Spokesman, config.Network = everyone.near, index == 0, b.remoteWrites(everyone)
	config.Copiers = min(cmp.Or(s.CPUs, cores), env.cores, maxCopiers)
	rt.engine = dma.NewEngine(rt.core, config)
	rt.core.OnRuling(func(*ops.Ruling) { rt.engine.EndRoutes() })
	b.startTelemetry(book, everyone.jobID(), index)
	rt.node.Start()
	rt.monitor.Start()
	b.startRecorder()
}
