package runtime

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/task/codec"
	"github.com/sluice/sluice/internal/watchdog/monitor"
)

// startTime is the least that Init waits for the other ranks.
const startTime = time.Minute

// A card is what a rank tells all others at start-up.
type card struct {
	// version comes first in every version.
	version       uint32
	incarnation   uint32
	machine, node string
	cores         cores
	// addrs has an address for each network that the rank uses.
	addrs    [transport.Networks]string
	mappable bool
	memory   mem.Address
	monitor  monitor.Contact
	situation
}

func (c *card) sharesHost(other *card) bool {
	return c.machine == other.machine && c.node == other.node
}

// reaches reports whether two ranks can talk over a network.
func (c *card) reaches(other *card, network transport.Network) bool {
	return c.addrs[network] != "" && other.addrs[network] != "" &&
		(network != transport.SHM || c.sharesHost(other) && c.container.network == other.container.network)
}

// A roster is every rank's card.
type roster struct {
	cards []card
	own   *card
}

func exchangeCards(ctx context.Context, job *rendezvous.Job, own card, s *flags.Settings, stderr io.Writer) (roster, error) {
	limit := max(startTime, s.Timeout)
	timed, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	timed, stop := rendezvous.Watch(timed, s.Warn, stderr)
	defer stop()
	var bodies [][]byte
	err := job.Introduce(timed, own.hosts)
	if err == nil {
		bodies, err = job.Launcher.Exchange(timed, codec.Append(nil, &own), s.Action != flags.ActionExit)
	}
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		err = fmt.Errorf("%w after %v; if ranks take that long to call Init, raise -wd:timeout", err, limit)
	}
	if err != nil {
		return roster{}, fmt.Errorf("rank %d cannot join the job: %w", job.Rank, transport.ExplainShortage(err))
	}
	r := roster{cards: make([]card, len(bodies))}
	r.own = &r.cards[job.Rank]
	for rank, body := range bodies {
		// Only the version can be trusted until it has been compared.
		if c := &r.cards[rank]; codec.Decode(body, c) != nil || c.version != wire.Version {
			return roster{}, fault.New(fault.Usage, "rank %d speaks protocol %d and rank %d speaks %d; build every rank with the same Sluice",
				job.Rank, wire.Version, rank, c.version)
		}
	}
	for rank := range r.cards {
		if err := r.checkSituation(job.Rank, rank); err != nil {
			return roster{}, fault.New(fault.Usage, "%w", err)
		}
		if rank != job.Rank && !r.connected(rank) {
			return roster{}, fault.New(fault.Usage, "ranks %d and %d have no network in common (shm works only within a node); add tcp to -ll:networks",
				job.Rank, rank)
		}
	}
	r.preferNearest()
	job.Started(r.jobID())
	return r, nil
}

func (r roster) connected(rank int) bool {
	for network := range transport.Networks {
		if r.own.reaches(&r.cards[rank], network) {
			return true
		}
	}
	return false
}

func (r roster) routes(rank int, transports []transport.Transport) []link.Route {
	var routes []link.Route
	for _, t := range transports {
		if far := &r.cards[rank]; r.own.reaches(far, t.Network()) {
			routes = append(routes, link.Route{Transport: t, Addr: far.addrs[t.Network()]})
		}
	}
	return routes
}

// memoryOf returns the card of a rank's memory, if this rank may map it.
func (r roster) memoryOf(rank int) (mem.Address, bool) {
	far := &r.cards[rank]
	return far.memory, r.near(rank) && far.container.processes == r.own.container.processes
}

// near reports whether this rank and another may use each other's memory directly.
func (r roster) near(rank int) bool {
	far := &r.cards[rank]
	return r.own.mappable && far.mappable && r.own.sharesHost(far)
}

// localRank counts the lower ranks on this rank's machine.
func (r roster) localRank() (index int) {
	for rank := 0; &r.cards[rank] != r.own; rank++ {
		if r.cards[rank].machine == r.own.machine {
			index++
		}
	}
	return index
}

// crowd reports whether some ranks queue for the cores of one machine, and have rings to each
// other. Every rank of the job gives the same answer.
func (r roster) crowd(ranks []int) bool {
	first := &r.cards[ranks[0]]
	return r.coreShare(first).oversubscribed() && !slices.ContainsFunc(ranks, func(rank int) bool { return !first.reaches(&r.cards[rank], transport.SHM) })
}

// column returns one field of every card.
func column[T any](r roster, field func(*card) T) []T {
	values := slices.Grow([]T(nil), len(r.cards))
	for rank := range r.cards {
		values = append(values, field(&r.cards[rank]))
	}
	return values
}
