package analyze

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/watchdog"
)

// Text puts the report into words. Each list stops after limit copies, unless that is 0.
func (r *Report) Text(limit int) string {
	var b strings.Builder
	if r.DMALines > 0 {
		r.writeCounts(&b)
	}
	writeCopies(&b, "Stuck, oldest first:", r.Stuck, limit)
	writeCopies(&b, "Only waiting, never started:", r.Waiting, limit)
	r.writeCommon(&b)
	r.writeVerdicts(&b)
	for _, f := range r.Faults {
		where := ""
		if len(f.Ranks) > 0 {
			where = " from " + watchdog.NameRanks(f.Ranks)
		}
		fmt.Fprintf(&b, "\nFault %s: %s.\n  %s%s, the first at %s:\n  %s\n",
			f.Kind, faultMeanings[f.Kind], count(f.Lines, "line", "lines"), where, f.First, f.Text)
		for _, other := range f.Others {
			fmt.Fprintf(&b, "  Also, at %s:\n  %s\n", other.At, other.Text)
		}
		if f.Unquoted > 0 {
			fmt.Fprintf(&b, "  Not shown: %s in yet other words.\n", count(f.Unquoted, "line", "lines"))
		}
	}
	if r.Advice != nil {
		r.Advice.write(&b, r.isStarved())
	} else if r.hasStuckRemoteWrite() {
		b.WriteString("\nSuch a fault stops remote writes too, and more buffers do not cure it: deal with it first.\n")
	}
	if len(r.Notes) > 0 {
		fmt.Fprintf(&b, "\nnote: %s\n", strings.Join(r.Notes, "\nnote: "))
	}
	return strings.TrimPrefix(b.String(), "\n")
}

func count(n int64, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}

func (r *Report) writeCounts(b *strings.Builder) {
	fmt.Fprintf(b, "%s started, %d completed, ", count(r.Started, "copy", "copies"), r.Completed)
	if r.Failed > 0 {
		fmt.Fprintf(b, "%d failed, ", r.Failed)
	}
	if len(r.Stuck) == 0 {
		b.WriteString("nothing stuck")
	} else {
		fmt.Fprintf(b, "%d stuck", len(r.Stuck))
	}
	fmt.Fprintf(b, " (%s, at least %s)\n", count(r.Lines, "line", "lines"), count(int64(r.RanksSeen), "rank", "ranks"))
}

func writeCopies(b *strings.Builder, title string, copies []Copy, limit int) {
	if len(copies) > 0 {
		fmt.Fprintf(b, "\n%s\n", title)
	}
	for i := range copies {
		if i == limit && limit > 0 {
			fmt.Fprintf(b, "  and %d more; -limit 0 or -json lists them all\n", len(copies)-i)
			return
		}
		fmt.Fprintf(b, "  %s\n", &copies[i])
	}
}

func (c *Copy) String() string {
	name := "after=" + c.After
	if strings.Contains(c.After, ":") {
		name = "copy " + c.After
	}
	if c.Label != "" {
		name += " " + strconv.Quote(c.Label)
	}
	parts := []string{fmt.Sprintf("%s (requested by rank %d)", name, c.Rank), c.route(), c.size(), c.Channel, c.progress()}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
}

func (c *Copy) route() string {
	end := func(rank *int, memory string) string {
		if rank == nil {
			return "unknown"
		}
		return strings.TrimSpace(fmt.Sprintf("rank %d %s", *rank, memory))
	}
	if c.SrcRank == nil && c.Fill {
		return "fill -> " + end(c.DstRank, c.DstMemory)
	}
	return end(c.SrcRank, c.SrcMemory) + " -> " + end(c.DstRank, c.DstMemory)
}

func (c *Copy) size() string {
	var extents []string
	for _, extent := range c.Shape {
		extents = append(extents, strconv.FormatInt(extent, 10))
	}
	shape := strings.Join(extents, "x")
	switch {
	case c.Bytes == nil:
		return shape
	case shape == "":
		return fmt.Sprintf("%d B", *c.Bytes)
	case c.Sparse:
		return fmt.Sprintf("part of %s x %d B", shape, c.ElementBytes)
	}
	return fmt.Sprintf("%s x %d B = %d B", shape, c.ElementBytes, *c.Bytes)
}

func (c *Copy) progress() string {
	switch {
	case c.WaitsOn != "":
		return "waits on the copy after=" + c.WaitsOn
	case c.State == stepNames[created] && c.Before != "":
		return "waits on event " + c.Before
	case c.State != stepNames[started]:
		return c.State + " but not started"
	case c.Seconds != nil:
		return fmt.Sprintf("started at %.3fs", *c.Seconds)
	}
	return ""
}

func (r *Report) writeCommon(b *strings.Builder) {
	counts := involvement(r.Stuck)
	switch {
	case len(counts) == 0:
	case len(r.CommonRanks) == 0:
		ranks := slices.Sorted(maps.Keys(counts))
		most := slices.MaxFunc(ranks, func(a, b int) int { return counts[a] - counts[b] })
		fmt.Fprintf(b, "\nNo rank is an end of every stuck copy; rank %d is an end of the most, %d.\n", most, counts[most])
	case len(r.CommonRanks) == 1:
		fmt.Fprintf(b, "\nIn common: rank %d is an end of every stuck copy. Its own log may look clean.\n", r.CommonRanks[0])
	default:
		fmt.Fprintf(b, "\nIn common: rank %d and rank %d are the ends of every stuck copy.\n", r.CommonRanks[0], r.CommonRanks[1])
		if r.Suspect != nil {
			fmt.Fprintf(b, "Look at rank %d first: it has to move the bytes. Its own log may look clean.\n", *r.Suspect)
		}
	}
}

// writeVerdicts passes on what Sluice's watchdog said, which knows more than a log.
func (r *Report) writeVerdicts(b *strings.Builder) {
	const most = 5
	counts := map[string]int64{}
	for _, c := range r.Stuck {
		if c.Error != "" {
			counts[c.Error]++
		}
	}
	verdicts := slices.Sorted(maps.Keys(counts))
	slices.SortStableFunc(verdicts, func(a, b string) int { return int(counts[b] - counts[a]) })
	for _, verdict := range verdicts[:min(len(verdicts), most)] {
		fmt.Fprintf(b, "Sluice failed %s with: %s\n", count(counts[verdict], "stuck copy", "stuck copies"), verdict)
	}
}

func (a *Advice) write(b *strings.Builder, isProved bool) {
	if isProved {
		b.WriteString("\nRealm ran out of output buffers, by its own account.\n")
	} else {
		b.WriteString("\nStuck remote writes likely mean that Realm ran out of output buffers; these logs do not prove it.\n")
	}
	fmt.Fprintf(b, "  The worst case is %s = (4 + 2 x %d) x %d = %d buffers.\n", a.Formula, a.GPUsPerRank, a.Ranks, a.WorstCase)
	if a.LowerBound {
		b.WriteString("  The ranks and GPUs seen in a log are only a lower bound: give -ranks and -gpus-per-rank.\n")
	}
	if a.Obcount != a.WorstCase {
		fmt.Fprintf(b, "  That is no more than the %d that the run is taken to have had, so the advice doubles those.\n", a.Exceeds)
	}
	fmt.Fprintf(b, "  Rerun with either of these; the second gives up GPUDirect:\n    -gex:obcount %d\n    -gex:bindcuda 0\n", a.Obcount)
}
