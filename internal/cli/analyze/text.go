package analyze

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/sluice/sluice/watchdog"
)

// WriteText writes the report as text. Each list stops after limit copies, unless limit is 0.
func (r *Report) WriteText(w io.Writer, limit int) error {
	b := &textWriter{out: bufio.NewWriter(w)}
	if r.DMALines > 0 {
		r.writeCounts(b)
	}
	writeCopies(b, "Stuck, oldest first:", r.Stuck, limit)
	writeCopies(b, "Only waiting, never started:", r.Waiting, limit)
	r.writeCommon(b)
	r.writeVerdicts(b)
	for _, f := range r.Faults {
		where := ""
		if len(f.Ranks) > 0 {
			where = " from " + watchdog.NameRanks(f.Ranks)
		}
		b.printf("\nFault %s: %s.\n  %s%s, the first at %s:\n  %s\n",
			f.Kind, faultMeanings[f.Kind], count(f.Lines, "line"), where, f.First, f.Text)
		for _, other := range f.Others {
			b.printf("  Also, at %s:\n  %s\n", other.At, other.Text)
		}
		if f.Unquoted > 0 {
			b.printf("  Not shown: %s with other wordings.\n", count(f.Unquoted, "line"))
		}
	}
	if r.Advice != nil {
		r.Advice.write(b, r.ranOutOfBuffers())
	} else if r.summary.hasRemoteWrite {
		b.printf("\nSuch a fault stops remote writes too, and more buffers do not cure it: deal with it first.\n")
	}
	if len(r.Notes) > 0 {
		b.printf("\nnote: %s\n", strings.Join(r.Notes, "\nnote: "))
	}
	return b.out.Flush()
}

// A textWriter writes paragraphs, and drops the empty line that would come before the first.
type textWriter struct {
	out   *bufio.Writer // Flush returns the first error of any write.
	begun bool
}

func (p *textWriter) printf(format string, args ...any) {
	if !p.begun {
		format = strings.TrimPrefix(format, "\n")
		p.begun = true
	}
	_, _ = fmt.Fprintf(p.out, format, args...)
}

func count[N int | int64](n N, noun string) string {
	return fmt.Sprint(n, " ", english.PluralWord(int(n), noun, ""))
}

func (r *Report) writeCounts(b *textWriter) {
	b.printf("%s started, %d completed, ", count(r.Started, "copy"), r.Completed)
	if r.Failed > 0 {
		b.printf("%d failed, ", r.Failed)
	}
	if r.Stuck.Len() == 0 {
		b.printf("nothing stuck")
	} else {
		b.printf("%d stuck", r.Stuck.Len())
	}
	b.printf(" (%s, at least %s)\n", count(r.Lines, "line"), count(r.RanksSeen, "rank"))
}

func writeCopies(b *textWriter, title string, copies List, limit int) {
	if copies.Len() > 0 {
		b.printf("\n%s\n", title)
	}
	written := 0
	for c := range copies.All() {
		if written == limit && limit > 0 {
			b.printf("  and %d more; -limit 0 or -json lists them all\n", copies.Len()-written)
			return
		}
		b.printf("  %s\n", &c)
		written++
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

func (r *Report) writeCommon(b *textWriter) {
	counts := r.summary.ends
	switch {
	case len(counts) == 0:
	case len(r.CommonRanks) == 0:
		ranks := slices.Sorted(maps.Keys(counts))
		most := slices.MaxFunc(ranks, func(a, b int) int { return counts[a] - counts[b] })
		b.printf("\nNo rank is an end of every stuck copy; rank %d is an end of the most, %d.\n", most, counts[most])
	case len(r.CommonRanks) == 1:
		b.printf("\nIn common: rank %d is an end of every stuck copy. Its own log may look clean.\n", r.CommonRanks[0])
	default:
		b.printf("\nIn common: rank %d and rank %d are the ends of every stuck copy.\n", r.CommonRanks[0], r.CommonRanks[1])
		if r.Suspect != nil {
			b.printf("Look at rank %d first: it has to move the bytes. Its own log may look clean.\n", *r.Suspect)
		}
	}
}

// writeVerdicts prints the most common verdicts, because Sluice's watchdog had more evidence than a log holds.
func (r *Report) writeVerdicts(b *textWriter) {
	const most = 5
	counts := r.summary.verdicts
	verdicts := slices.Sorted(maps.Keys(counts))
	slices.SortStableFunc(verdicts, func(a, b string) int { return int(counts[b] - counts[a]) })
	for _, verdict := range verdicts[:min(len(verdicts), most)] {
		b.printf("Sluice failed %s with: %s\n", count(counts[verdict], "stuck copy"), verdict)
	}
}

func (a *Advice) write(b *textWriter, isProved bool) {
	if isProved {
		b.printf("\nRealm's log says that Realm ran out of output buffers.\n")
	} else {
		b.printf("\nStuck remote writes likely mean that Realm ran out of output buffers; these logs do not prove it.\n")
	}
	b.printf("  The worst case is %s = (4 + 2 x %d) x %d = %d buffers.\n", a.Formula, a.GPUsPerRank, a.Ranks, a.WorstCase)
	if a.LowerBound {
		b.printf("  The ranks and GPUs seen in a log are only a lower bound: give -ranks and -gpus-per-rank.\n")
	}
	if a.Obcount != a.WorstCase {
		b.printf("  The run is assumed to have had %d, which is at least that many, so the advice doubles that count.\n", a.Exceeds)
	}
	b.printf("  Rerun with either of these; the second gives up GPUDirect:\n    -gex:obcount %d\n    -gex:bindcuda 0\n", a.Obcount)
}
