package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/watchdog"
)

// sections are the headings of the text, each with a function that returns one rank's lines. A line that several ranks
// have is printed once.
var sections = []struct {
	heading string
	lines   func(*Rank) []string
}{
	{"node", func(r *Rank) []string { return linef("%d, on %s", r.Node, r.Host) }},
	{"launcher", func(r *Rank) []string { return []string{cmp.Or(r.Launcher, "none")} }},
	{"system", func(r *Rank) []string { return []string{r.System} }},
	{"driver", driverLines},
	{"GPUs", gpuLines},
	{"GPUs used", usedLines},
	{"transports", transportLines},
	{"interfaces", interfaceLines},
	{"limits", limitLines},
	{"pool", func(r *Rank) []string {
		return linef("%d output buffers of %s", r.Limits.PoolBuffers, format.Bytes(r.Limits.PoolBufferBytes))
	}},
}

func linef(format string, args ...any) []string { return []string{fmt.Sprintf(format, args...)} }

func (j job) text() string {
	var text strings.Builder
	for _, section := range sections {
		var lines []string
		ranksOf := map[string][]int{}
		for rank := range j {
			for _, line := range section.lines(&j[rank]) {
				if ranksOf[line] == nil {
					lines = append(lines, line)
				}
				ranksOf[line] = append(ranksOf[line], rank)
			}
		}
		heading := section.heading
		for _, line := range lines {
			if ranks := slices.Compact(ranksOf[line]); len(ranks) < len(j) || section.heading == "node" {
				line += " (" + watchdog.NameRanks(ranks) + ")"
			}
			fmt.Fprintf(&text, "%-11s %s\n", heading, line)
			heading = ""
		}
	}
	return text.String()
}

func driverLines(r *Rank) []string {
	if len(r.VisibleGPUs) == 0 {
		return nil
	}
	return linef("the driver supports CUDA %s", r.VisibleGPUs[0].CUDAVersion)
}

func gpuLines(r *Rank) (lines []string) {
	if r.NoGPU != "" {
		return []string{r.NoGPU}
	}
	for _, g := range r.VisibleGPUs {
		lines = append(lines,
			fmt.Sprintf("gpu%d: %s, %s, %s", g.Ordinal, g.Name, format.Bytes(g.MemoryBytes), g.UUID),
			fmt.Sprintf("gpu%d: %s", g.Ordinal, topology(g)))
		if g.Unwatched != "" {
			lines = append(lines, fmt.Sprintf("gpu%d: Sluice cannot fully monitor its health: %s", g.Ordinal, g.Unwatched))
		}
	}
	return append(lines, r.Undescribed...)
}

func topology(g gpu.Info) string {
	known := func(n int) string {
		if n < 0 {
			return "unknown"
		}
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("PCI %s, NUMA node %s, active NVLinks %s, peer access to %s", g.PCI, known(g.NUMANode), known(g.NVLinks), nameGPUs(g.Peers))
}

func nameGPUs(ordinals []int) string {
	if len(ordinals) == 0 {
		return "no GPU"
	}
	var names []string
	for _, ordinal := range ordinals {
		names = append(names, "gpu"+strconv.Itoa(ordinal))
	}
	return strings.Join(names, " ")
}

func usedLines(r *Rank) []string {
	if len(r.GPUs) == 0 {
		return nil
	}
	return []string{nameGPUs(r.GPUs)}
}

func transportLines(r *Rank) (lines []string) {
	for _, t := range r.Transports {
		switch {
		case t.Absent != "":
			lines = append(lines, fmt.Sprintf("no %s: %s", t.Network, t.Absent))
		case t.Detail != "":
			lines = append(lines, fmt.Sprintf("%s: %s", t.Network, t.Detail))
		default:
			lines = append(lines, t.Network)
		}
	}
	return lines
}

func interfaceLines(r *Rank) (lines []string) {
	for _, i := range r.Interfaces {
		line := i.Name + " " + i.Address
		if i.Mbps > 0 {
			line += fmt.Sprintf(", %g Gbit/s", float64(i.Mbps)/1000)
		}
		lines = append(lines, line)
	}
	for _, p := range r.Pairings {
		lines = append(lines, fmt.Sprintf("gpu%d prefers %s: %s", p.GPU, p.Interface, p.Distance))
	}
	return lines
}

func limitLines(r *Rank) []string {
	l := r.Limits
	limit := func(value int64, format func(int64) string) string {
		if value == unlimited {
			return "unlimited"
		}
		return format(value)
	}
	return linef("cores %d, memory %s, descriptors %s, locked memory %s, address space %s",
		l.Cores, format.Bytes(l.MemoryBytes), limit(l.Descriptors, func(n int64) string { return strconv.FormatInt(n, 10) }),
		limit(l.LockedBytes, format.Bytes), limit(l.AddressSpaceBytes, format.Bytes))
}
