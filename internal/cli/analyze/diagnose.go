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

// These are Realm's numbers, as of 25.06, for its channels, which correspond to Sluice's paths.
const (
	memcpyChannel      = 9
	remoteWriteChannel = 12
	fillChannel        = 18
)

// Report summarizes the logs that have been read. It fails if they contradict job.
func (a *Analyzer) Report(job Job) (*Report, error) {
	t := &a.copies
	r := &Report{
		Started: t.started, Completed: t.completed, Failed: t.failed,
		Stuck: List{tracker: t}, Waiting: List{tracker: t}, Faults: append([]Fault{}, a.faults.found...),
		RanksSeen: max(a.highestRank+1, t.highestRank+1, a.faults.minRanks), Lines: a.lines, DMALines: t.records,
		Repeated: t.repeats + t.presumedRepeats, Unreadable: a.unreadable,
	}
	unstarted := 0
	for _, op := range t.remaining() {
		switch {
		case op.life.start != notSeen:
			r.Stuck.copies = append(r.Stuck.copies, op)
		case op.life.end == notSeen:
			r.Waiting.copies = append(r.Waiting.copies, op)
		default:
			unstarted++
		}
	}
	r.summary = summarizeStuck(r.Stuck)
	for rank := range r.summary.ends {
		r.RanksSeen = max(r.RanksSeen, rank+1)
	}
	if job.Ranks != 0 && job.Ranks < r.RanksSeen {
		return nil, fmt.Errorf("-ranks is %d, but the logs mention rank %d", job.Ranks, r.RanksSeen-1)
	}
	r.CommonRanks, r.Suspect = r.summary.inCommon()
	// Other faults suppress the advice, unless Realm aborted for lack of buffers: that abort may have caused them.
	if r.ranOutOfBuffers() || r.summary.hasRemoteWrite && len(r.Faults) == 0 {
		job.Obcount = max(job.Obcount, a.faults.obcount)
		r.Advice = advise(job, r.RanksSeen, t.sawGPU)
	}
	r.Notes = a.reportNotes(r, unstarted)
	return r, nil
}

func (r *Report) ranOutOfBuffers() bool {
	return slices.ContainsFunc(r.Faults, func(f Fault) bool { return f.Kind == watchdog.OBCount })
}

// remaining returns the copies for which the logs lack a start or a normal end, oldest first.
func (t *tracker) remaining() []*copyState {
	ops := slices.AppendSeq(slices.Grow(slices.Clone(t.displaced), len(t.open)), maps.Values(t.open))
	slices.SortFunc(ops, func(a, b *copyState) int {
		return cmp.Or(cmp.Compare(a.listedTime(), b.listedTime()), cmp.Compare(a.id.requester, b.id.requester), cmp.Compare(a.id.number, b.id.number))
	})
	return ops
}

// listedTime returns the time of a copy's start, or of its first record if it never started.
func (op *copyState) listedTime() timestamp {
	if op.life.start != notSeen {
		return op.life.start
	}
	return op.first
}

func (t *tracker) describe(op *copyState) Copy {
	c := Copy{Rank: op.rank, After: op.id.String(), State: stepNames[created], mover: noRank}
	switch {
	case op.life.start != notSeen:
		c.State = stepNames[started]
	case op.isReady:
		c.State = stepNames[ready]
	}
	if time := op.listedTime(); time != noTime {
		c.Seconds = new(float64(time) / 1e6)
	}
	if op.before != 0 {
		c.Before = event(op.before).String()
		if other := t.open[event(op.before)]; other != nil && other.life.end == notSeen && c.State == stepNames[created] {
			c.WaitsOn = c.Before
		}
	}
	if sluice := op.sluice; sluice != nil && sluice.src != unknownPlace {
		c.setEnds(sluice.src, sluice.dst)
		c.Bytes, c.mover = new(sluice.bytes), sluice.src.rank
		c.Channel = format.Printable(sluice.method)
		c.Label, c.Error = unquote(string(sluice.label)), format.Printable(unquote(sluice.reason))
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
	c.Fill, c.Shape, c.Sparse, c.mover = p.isFill, p.shape, p.isSparse, p.target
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
		// A remote write goes between two ranks. If a copy within one rank has this number, the log is from a version
		// of Realm that numbers its channels differently.
		case channel == remoteWriteChannel && (p.src.rank != p.dst.rank || p.src.rank == noRank):
			name, c.RemoteWrite = "remote write ("+name+")", true
		}
		hops = append(hops, name)
	}
	c.Channel = strings.Join(hops, ", ")
}

// inCommon returns the ranks that are the source or the destination of every stuck copy. If there are two, the suspect
// is the one that has to move the bytes.
func (t *stuckSummary) inCommon() (ranks []int, suspect *int) {
	ranks = []int{}
	for rank, n := range t.ends {
		if n == t.located {
			ranks = append(ranks, rank)
		}
	}
	slices.Sort(ranks)
	for _, rank := range ranks {
		if len(ranks) == 1 || len(t.movers) == 1 && t.movers[rank] {
			return ranks, &rank
		}
	}
	return ranks, nil
}

// reportNotes returns a sentence for each thing that may make the report wrong.
func (a *Analyzer) reportNotes(r *Report, unstarted int) []string {
	notes := append([]string{}, a.notes...)
	// add makes a note that starts with a count, unless the count is 0.
	add := func(n int64, noun, rest string, args ...any) {
		if n > 0 {
			notes = append(notes, count(n, noun)+fmt.Sprintf(rest, args...))
		}
	}
	const looksStuck = "; a copy whose end was on such a line looks stuck"
	t, faults := &a.copies, &a.faults
	add(a.unreadable, "unreadable line", ", the first at %s"+looksStuck, a.firstBad)
	if faults.dropped > 0 {
		notes = append(notes, "Sluice dropped "+count(faults.dropped, "line")+" while its log was blocked"+looksStuck)
	}
	add(faults.errors, "error", " that Realm may have survived, the first at %s: %s", faults.firstError.At, faults.firstError.Text)
	add(t.repeats, "repeated line", " counted once")
	add(t.presumedRepeats, "line", " with a much earlier time, treated as repeated; give the parts of a rank's log in order, and one run at a time")
	add(t.reusedIDs, "id", " used twice, so the logs seem to be of several runs; give one run at a time")
	add(int64(unstarted), "copy", " completed with no started line, so part of the log is missing")
	if unplanned := r.Stuck.Len() - r.summary.located; unplanned > 0 {
		notes = append(notes, "no plan for "+count(unplanned, "stuck copy")+"; for ends, sizes and channels, keep the xplan lines of -level dma=1,xplan=1")
	}
	return notes
}

// formula gives the most output buffers that Realm can need.
const formula = "(4 + 2 x GPUs per rank) x ranks"

// maxObcount is above any real count. Larger counts in a log are ignored, so that the advice cannot overflow.
const maxObcount = 1 << 24

// A Job holds the facts about the run that the user gave, because the logs do not show them.
type Job struct {
	// Ranks and Obcount are 0 if unknown.
	Ranks, Obcount int
	// GPUsPerRank is nil if unknown.
	GPUsPerRank *int
}

// Advice is what to try on a Realm job that is known or likely to lack output buffers.
type Advice struct {
	// Obcount is the advised count. It is above Exceeds, which is the larger of the run's count and Realm's default.
	Obcount int `json:"obcount"`
	Exceeds int `json:"exceeds"`
	// WorstCase is the value of Formula for Ranks and GPUsPerRank.
	Formula     string `json:"formula"`
	WorstCase   int    `json:"worst_case"`
	Ranks       int    `json:"ranks"`
	GPUsPerRank int    `json:"gpus_per_rank"`
	// LowerBound is set if Ranks or GPUsPerRank was taken from the logs.
	LowerBound bool `json:"lower_bound"`
}

func advise(job Job, ranksSeen int, sawGPU bool) *Advice {
	a := &Advice{Formula: formula, Ranks: max(job.Ranks, ranksSeen), LowerBound: job.Ranks == 0 || job.GPUsPerRank == nil}
	if job.GPUsPerRank != nil {
		a.GPUsPerRank = *job.GPUsPerRank
	} else if sawGPU {
		a.GPUsPerRank = 1
	}
	a.WorstCase = (4 + 2*a.GPUsPerRank) * a.Ranks
	realmDefault := max(64, 2*(a.Ranks-1))
	a.Exceeds = max(job.Obcount, realmDefault)
	a.Obcount = a.WorstCase
	if a.Obcount <= a.Exceeds {
		a.Obcount = 2 * a.Exceeds
	}
	return a
}
