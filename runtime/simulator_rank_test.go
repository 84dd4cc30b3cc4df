package runtime

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/job/membership"
	"github.com/sluice/sluice/internal/job/networks"
	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/sim"
	"github.com/sluice/sluice/watchdog"
)

// A simRank simulates one process of a job.
type simRank struct {
	*Runtime
	data, control *sim.Endpoint
	// work has the operations of each round, and followUps the operations that follow each verdict.
	work, followUps [][]preparedOp
	// mute cancels unmuted when the simulated process stops or dies. The trace then ignores what the rank does.
	unmuted context.Context
	mute    context.CancelFunc
	// verdicts holds a value for each verdict whose follow-up operations have not started.
	verdicts chan none
	// received is closed by the first verdict, evicted by one that takes the rank out of the job, and done once the
	// application has returned.
	received, evicted, done chan none
	// busy counts the application's goroutines that have yet to finish their operations.
	busy atomic.Int32
	// collectives counts its calls of collectives on regions that it has not finished waiting for.
	collectives atomic.Int32

	mu sync.Mutex
	// resumed is not nil while the rank is suspended, and is closed when it resumes.
	resumed chan none
	dead    bool
}

func (r *simRank) isMuted() bool { return r.unmuted.Err() != nil }

// suspend stops the rank's traffic and its watchdog. Its other goroutines keep running, but no peer can see their
// effects.
func (r *simRank) suspend() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.dead {
		return
	}
	r.resumed = make(chan none)
	r.control.Suspend(true)
	r.data.Suspend(true)
	r.monitor.Nudge()
}

func (r *simRank) resume() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.resumed != nil {
		close(r.resumed)
		r.resumed = nil
	}
	r.control.Suspend(r.dead)
	r.data.Suspend(r.dead)
}

// die cuts the rank off, and fails what it is doing, so that its goroutines end.
func (r *simRank) die() {
	r.mute()
	r.mu.Lock()
	r.dead = true
	r.mu.Unlock()
	r.resume()
	r.data.Kill()
	r.control.Kill()
	r.monitor.NoteJobIsQuiet()
	go r.core.Halt()
}

// A simLauncher blocks the watchdog of a suspended rank, which asks its launcher about the other ranks at every tick.
type simLauncher struct {
	rendezvous.Launcher
	rank *simRank
}

func (l simLauncher) Fate(rank int) (string, bool) {
	l.rank.mu.Lock()
	resumed := l.rank.resumed
	l.rank.mu.Unlock()
	if resumed != nil {
		<-resumed
	}
	return l.Launcher.Fate(rank)
}

func (m *simulation) listen(bell transport.Bell) *sim.Endpoint {
	if m.interfaces == 0 {
		return m.network.Listen(bell)
	}
	return m.network.ListenOn(bell, m.interfaces)
}

func (m *simulation) startRank(place rendezvous.Job) *simRank {
	rank := place.Rank
	r := &simRank{verdicts: make(chan none, len(m.followUps[rank])), received: make(chan none), evicted: make(chan none), done: make(chan none)}
	r.unmuted, r.mute = context.WithCancel(bg)
	place.Launcher = simLauncher{Launcher: place.Launcher, rank: r}
	env := environment{job: place, args: m.flags() + " -ll:gpu 0 -level net=info", cores: membership.Cores{Count: 4}, cuda: "/no/such/libcuda.so.1"}
	env.memory = mem.Kernel()
	env.processorTime = noProcessorTime
	if m.longestTask > m.warn {
		// The tasks only sleep, so this makes them appear to compute.
		env.processorTime = m.trace.now
	}
	if f := m.faults[0]; f.starves && f.victim == rank {
		env.args += fmt.Sprint(" -gex:obcount ", 1+f.writes%(len(m.ranks)-2))
	}
	env.listen = func(config networks.Config) (networks.Listeners, error) {
		r.data, r.control = m.listen(config.Bell), m.listen(nil)
		return networks.Listeners{Data: []transport.Transport{r.data}, Watchdog: r.control}, nil
	}
	env.stderr = simStderr(func(text string) {
		if !r.isMuted() {
			m.trace.add(simEntry{rank: rank, kind: entryStderr, text: text})
		}
	})
	env.exit = func(status int) {
		if !r.isMuted() {
			m.trace.add(simEntry{rank: rank, kind: entryExited, text: fmt.Sprint(status)})
			r.die()
		}
	}
	noteReceived, noteEvicted := sync.OnceFunc(func() { close(r.received) }), sync.OnceFunc(func() { close(r.evicted) })
	r.Runtime = must(start(bg, env, nil, []Option{OnReport(func(report *watchdog.Report) {
		if !r.isMuted() {
			m.trace.add(simEntry{rank: rank, kind: entryVerdict, text: string(report.Cause), report: report})
			m.announceVerdict()
		}
		select {
		case r.verdicts <- none{}:
		default:
		}
		noteReceived()
		if m.exits || evicts(report, rank) {
			noteEvicted()
		}
	})}))
	return r
}
