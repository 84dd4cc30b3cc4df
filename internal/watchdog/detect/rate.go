package detect

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
)

const (
	// slowFactor is how many times slower than another an interface must be to draw a warning. It must be twice as
	// slow as that if it finishes less than steadyBytes in a sample, since a lone piece's time includes a round trip.
	slowFactor  = 8
	steadyBytes = 1 << 20
	// An interface is judged once it has been busy for judgedBusy, and has finished work in judgedSamples samples. Only
	// the best of those counts, so that a pause of the peer or a lost packet does not make it seem slow.
	judgedBusy    = 250 * time.Millisecond
	judgedSamples = 4
)

// A RateComparison finds an interface that carries one link's large copies far more slowly than another does.
type RateComparison struct {
	// last holds this end's bulk lanes at the previous sample, and windows what has been seen since each interface was
	// last judged.
	last    map[snapshot.LaneNumber]snapshot.Lane
	windows map[string]*rateWindow
}

// A transfer is some acknowledged bytes, and the time for which they kept lanes busy.
type transfer struct {
	bytes uint64
	busy  time.Duration
}

func (t transfer) plus(more transfer) transfer {
	return transfer{t.bytes + more.bytes, t.busy + more.busy}
}

func (t transfer) bytesPerSecond() float64 { return float64(t.bytes) / max(t.busy, 1).Seconds() }

// A rateWindow follows one interface, and what all the link's interfaces have carried in the same time.
type rateWindow struct {
	samples  int
	bestRate float64
	carried  map[string]transfer
}

// Observe takes a sample of a rank's link, and returns a warning or "".
func (c *RateComparison) Observe(rank int, link snapshot.Link) string {
	if !spansInterfaces(link) {
		return ""
	}
	carried := c.carriedSinceLastSample(link)
	for name, t := range carried {
		if c.windows[name] == nil {
			c.windows[name] = &rateWindow{carried: map[string]transfer{}}
		}
		w := c.windows[name]
		w.samples++
		w.bestRate = max(w.bestRate, t.bytesPerSecond())
	}
	for _, name := range slices.Sorted(maps.Keys(c.windows)) {
		w := c.windows[name]
		for other, t := range carried {
			w.carried[other] = w.carried[other].plus(t)
		}
		own := w.carried[name]
		if w.samples < judgedSamples || own.busy < judgedBusy {
			continue
		}
		delete(c.windows, name)
		farFaster := slowFactor * w.bestRate
		if own.bytes < uint64(w.samples)*steadyBytes {
			farFaster *= 2
		}
		for _, other := range slices.Sorted(maps.Keys(w.carried)) {
			if t := w.carried[other]; t.bytes > own.bytes && t.bytesPerSecond() > farFaster {
				return fmt.Sprintf("rank %d's connection to rank %d over %s%s carries %.1f MB/s, but the one over %s carries %.1f MB/s",
					rank, link.Peer, name, endsOn(link, name), own.bytesPerSecond()/1e6, other, t.bytesPerSecond()/1e6)
			}
		}
	}
	return ""
}

// carriedSinceLastSample adds up the lanes' work by interface. It leaves out a lane that has reconnected or is on a detour.
func (c *RateComparison) carriedSinceLastSample(link snapshot.Link) (carried map[string]transfer) {
	if c.last == nil {
		c.last, c.windows = map[snapshot.LaneNumber]snapshot.Lane{}, map[string]*rateWindow{}
	}
	for _, lane := range link.Lanes {
		if !lane.Number.Owned() {
			continue
		}
		last := c.last[lane.Number]
		c.last[lane.Number] = lane
		if lane.Acknowledged == last.Acknowledged || lane.Outages != last.Outages || lane.Detour || last.Detour {
			continue
		}
		if carried == nil {
			carried = map[string]transfer{}
		}
		carried[lane.Interface] = carried[lane.Interface].plus(transfer{lane.Acknowledged - last.Acknowledged, lane.Busy - last.Busy})
	}
	return carried
}

// spansInterfaces reports whether this end has bulk lanes on more than one interface.
func spansInterfaces(link snapshot.Link) bool {
	first := ""
	for _, lane := range link.Lanes {
		switch {
		case !lane.Number.Owned() || lane.Interface == "":
		case first == "":
			first = lane.Interface
		case lane.Interface != first:
			return true
		}
	}
	return false
}

// endsOn returns the addresses of a bulk lane on an interface, as text to put after the interface's name.
func endsOn(link snapshot.Link, name string) string {
	for _, lane := range link.Lanes {
		if lane.Number.Owned() && lane.Interface == name && !lane.Detour {
			return fmt.Sprintf(" (%s to %s)", lane.Local, lane.Remote)
		}
	}
	return ""
}
