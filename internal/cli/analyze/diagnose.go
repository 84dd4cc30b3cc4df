package analyze

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/watchdog"
)

// Realm's numbers for its channels, as of 25.06.
const (
	memcpyChannel      = 9
	remoteWriteChannel = 12
	fillChannel        = 18
)

// Report sums up what has been read. It fails if the logs contradict job.
func (a *Analyzer) Report(job Job) (*Report, error) {
	t := &a.copies
	r := &Report{
		Started: t.started, Completed: t.completed, Failed: t.failed,
		Stuck: List{tracker: t}, Waiting: List{tracker: t}, Faults: append([]Fault{}, a.faults.found...),
		RanksSeen: max(a.topRank+1, t.topRank+1, a.faults.starvedRanks), Lines: a.lines, DMALines: a.records,
		Repeated: t.repeats + t.presumed, Unreadable: a.unreadable,
	}
	unstarted := 0
	for _, op := range t.remaining() {
		switch {
		case op.life.start != never:
			r.Stuck.copies = append(r.Stuck.copies, op)
		case op.life.end == never:
			r.Waiting.copies = append(r.Waiting.copies, op)
		default:
			unstarted++
		}
	}
	r.tally = tallyOf(r.Stuck)
	for rank := range r.tally.ends {
		r.RanksSeen = max(r.RanksSeen, rank+1)
	}
	if job.Ranks != 0 && job.Ranks < r.RanksSeen {
		return nil, fmt.Errorf("-ranks is %d, but the logs mention rank %d", job.Ranks, r.RanksSeen-1)
	}
	r.CommonRanks, r.Suspect = r.tally.inCommon()
	// Beside a rank that has aborted, other faults may be no more than its wake.
	if r.isStarved() || r.tally.hasRemoteWrite && len(r.Faults) == 0 {
		job.Obcount = max(job.Obcount, a.faults.obcount)
		r.Advice = advise(job, r.RanksSeen, t.sawGPU)
	}
	r.Notes = a.caveats(r, unstarted)
	return r, nil
}

// isStarved reports whether Realm itself has said that it lacks output buffers.
func (r *Report) isStarved() bool {
	return slices.ContainsFunc(r.Faults, func(f Fault) bool { return f.Kind == watchdog.OBCount })
}

// remaining returns the copies that have not been retired, oldest first.
func (t *tracker) remaining() []*copyState {
	ops := slices.AppendSeq(slices.Grow(slices.Clone(t.displaced), len(t.open)), maps.Values(t.open))
	slices.SortFunc(ops, func(a, b *copyState) int {
		return cmp.Or(cmp.Compare(a.since(), b.since()), cmp.Compare(a.id.requester, b.id.requester), cmp.Compare(a.id.number, b.id.number))
	})
	return ops
}

// since is the time that a copy is listed with: that of its start, if it had one.
func (op *copyState) since() moment {
	if op.life.start != never {
		return op.life.start
	}
	return op.first
}

func (t *tracker) describe(op *copyState) Copy {
	c := Copy{Rank: op.rank, After: op.id.String(), State: stepNames[created], driver: noRank}
	switch {
	case op.life.start != never:
		c.State = stepNames[started]
	case op.isReady:
		c.State = stepNames[ready]
	}
	if time := op.since(); time != noTime {
		c.Seconds = new(float64(time) / 1e6)
	}
	if op.before != 0 {
		c.Before = event(op.before).String()
		if other := t.open[event(op.before)]; other != nil && other.life.end == never && c.State == stepNames[created] {
			c.WaitsOn = c.Before
		}
	}
	if own := op.own; own != nil && own.src != nowhere {
		c.setEnds(own.src, own.dst)
		c.Bytes, c.Channel, c.driver = new(own.bytes), format.Printable(own.method), own.src.rank
		c.Label, c.Error = unquote(string(own.label)), format.Printable(unquote(own.reason))
	} else if p := t.planOf(op); p != nil {
		c.setPlan(p)
	}
	return c
}

func (c *Copy) setEnds(src, dst place) {
	if src.rank != noRank {
		c.SrcRank, c.SrcMemory = &src.rank, format.Printable(src.memory)
	}
	if dst.rank != noRank {
		c.DstRank, c.DstMemory = &dst.rank, format.Printable(dst.memory)
	}
}

func (c *Copy) setPlan(p *plan) {
	c.setEnds(p.src, p.dst)
	c.Fill, c.Shape, c.Sparse, c.driver = p.isFill, p.shape, p.isSparse, p.target
	c.ElementBytes, _ = p.elementBytes()
	if size, known := p.bytes(); known {
		c.Bytes = &size
	}
	var hops []string
	for _, channel := range p.channels {
		name := fmt.Sprintf("channel %d", channel)
		switch {
		case channel == memcpyChannel:
			name = "memcpy (" + name + ")"
		case channel == fillChannel:
			name = "fill (" + name + ")"
		// Within one rank, the number must mean something else in this version.
		case channel == remoteWriteChannel && (p.src.rank != p.dst.rank || p.src.rank == noRank):
			name, c.RemoteWrite = "remote write ("+name+")", true
		}
		hops = append(hops, name)
	}
	c.Channel = strings.Join(hops, ", ")
}

// inCommon prefers, of two common ranks, the one that should be moving the bytes.
func (t *tally) inCommon() (ranks []int, suspect *int) {
	ranks = []int{}
	for rank, n := range t.ends {
		if n == t.located {
			ranks = append(ranks, rank)
		}
	}
	slices.Sort(ranks)
	for _, rank := range ranks {
		if len(ranks) == 1 || len(t.drivers) == 1 && t.drivers[rank] {
			return ranks, &rank
		}
	}
	return ranks, nil
}

func (a *Analyzer) caveats(r *Report, unstarted int) []string {
	notes := append([]string{}, a.notes...)
	add := func(n int64, format string, args ...any) {
		if n > 0 {
			notes = append(notes, fmt.Sprintf(format, args...))
		}
	}
	t, unplanned := &a.copies, int64(r.Stuck.Len()-r.tally.located)
	add(a.unreadable, "%s, the first at %s; a copy whose end was on one looks stuck",
		count(a.unreadable, "unreadable line", "unreadable lines"), a.firstBad)
	add(a.faults.dropped, "Sluice dropped %s while its log was blocked; a copy whose end was on one looks stuck",
		count(a.faults.dropped, "line", "lines"))
	add(a.faults.errors, "%s that Realm may have survived, the first at %s: %s",
		count(a.faults.errors, "error", "errors"), a.faults.firstError.At, a.faults.firstError.Text)
	add(t.repeats, "%s counted once", count(t.repeats, "repeated line", "repeated lines"))
	add(t.presumed, "%s from far back in time taken for repeats; give the parts of a rank's log in order, and one run at a time",
		count(t.presumed, "line", "lines"))
	add(t.reusedIDs, "%s used twice, so the logs seem to be of several runs; give one run at a time", count(t.reusedIDs, "id", "ids"))
	add(int64(unstarted), "%s completed with no started line, so part of the log is missing", count(int64(unstarted), "copy", "copies"))
	add(unplanned, "no plan for %s; for ends, sizes and channels, keep the xplan lines of -level dma=1,xplan=1",
		count(unplanned, "stuck copy", "stuck copies"))
	return notes
}
