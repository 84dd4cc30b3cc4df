package runtime

import (
	"context"
	"math"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/proc"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/observe/telemetry"
	"github.com/sluice/sluice/internal/watchdog/monitor"
	"github.com/sluice/sluice/watchdog"
)

// Init joins this process to its job, and returns once every rank has. It takes
// Sluice's flags from args, which should not include the program's name, and
// leaves the rest in [Runtime.Args]. ctx bounds only the call.
func Init(ctx context.Context, args []string, options ...Option) (*Runtime, error) {
	if guest, ok := rendezvous.GuestOf(ctx); ok {
		return start(ctx, guestEnvironment(guest), args, options)
	}
	job, err := findJob(ctx, args, options)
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
	given     string // The flags behind settings, for the record.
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
	everyone, err := exchangeCards(ctx, &b.job, b.card(), b.settings, env.stderr)
	if err != nil {
		return nil, err
	}
	b.roster = everyone
	b.assemble(everyone)
	b.logs.Sync()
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
	b.given = parsed.Given
	return b.openLogs(base.logger, parsed.Notice)
}

// acquire does all that can fail on this rank alone, before any other relies on it.
func (b *builder) acquire(ctx context.Context) (err error) {
	s := b.settings
	if b.driver, b.noGPU, err = openDriver(ctx, &b.env, s); err != nil {
		return err
	}
	if b.pool, err = link.NewPool(s.BufferCount, s.BufferSize, s.Reclaim); err != nil {
		return fault.New(fault.Memory, "%w", err)
	}
	b.onFailure(b.pool.Close)
	if b.space, err = mem.NewSpace(s.HostLimit, b.env.memory); err != nil {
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
		version: wire.Version, incarnation: 1 + rand.Uint32N(math.MaxUint32),
		machine: b.env.machine, node: b.job.Node, cores: b.env.cores, situation: b.situation,
		mappable: allows(b.settings.Networks, flags.SHM), memory: b.space.Address(),
		monitor: monitor.Contact{Addr: b.endpoint.Addr(), Host: host, SlurmNode: os.Getenv(envSlurmNode), PID: os.Getpid(), Process: proc.Self()},
	}
	if b.env.memoryCard != nil {
		b.env.memoryCard(&c.memory)
	}
	for _, t := range b.transports {
		c.addrs[t.Network()] = t.Addr()
	}
	return c
}
