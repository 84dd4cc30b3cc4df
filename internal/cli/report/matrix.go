package report

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/watchdog"
)

const (
	// matrixSide is the picture's width and height, and matrixCells the most cells along a side. In a larger job,
	// several ranks share a cell.
	matrixSide  = 440
	matrixCells = 256
	shades      = 7
	// The shades are logarithmic if the ratio of the most traffic to the least is above linearRatio.
	linearRatio = 50
)

// A matrix shows the traffic, with a row for each source rank. Its SVG paths are in units of cells.
type matrix struct {
	Side, Cells int
	// Scale is the size of a cell. Grid is the path of the lines between cells, if the cells are large enough.
	Scale float64
	Grid  string
	// Shades holds a path for the cells of each shade, lightest first. Unknown is the path of the missing ranks' rows.
	Shades  [shades]string
	Unknown string
	Stuck   []mark
	Ticks   []tick
	// Least and Most label the ends of the scale.
	Least, Most string
	Logarithmic bool
	// Hover is the data that the page's script shows for the cell under the pointer.
	Hover struct {
		Ranks, RanksPerCell int
		Bytes               [][]uint64
	}
}

type mark struct{ X, Y, Size float64 }

type tick struct {
	At    float64
	Label string
}

func (s *Summary) matrix() *matrix {
	ranks := s.recording.Ranks
	if len(s.Traffic) == 0 {
		return nil
	}
	per := (ranks + matrixCells - 1) / matrixCells
	m := &matrix{Side: matrixSide, Cells: (ranks + per - 1) / per}
	m.Scale = float64(matrixSide) / float64(m.Cells)
	m.Hover.Ranks, m.Hover.RanksPerCell = ranks, per
	for range m.Cells {
		m.Hover.Bytes = append(m.Hover.Bytes, make([]uint64, m.Cells))
	}
	for _, f := range s.Traffic {
		if min(f.Src, f.Dst) >= 0 && max(f.Src, f.Dst) < ranks {
			m.Hover.Bytes[f.Src/per][f.Dst/per] += f.Bytes
		}
	}
	m.shade()
	for _, rank := range s.Missing {
		if per == 1 {
			m.Unknown += fmt.Sprintf("M0 %dh%dv1H0z", rank, m.Cells)
		}
	}
	// A mark has a minimum size, so that it is visible however small its cell is.
	size := max(m.Scale-2, 7)
	place := func(rank int) float64 { return round((float64(rank/per)+0.5)*m.Scale - size/2) }
	for _, pair := range s.stuckPairs() {
		m.Stuck = append(m.Stuck, mark{X: place(pair.Dst), Y: place(pair.Src), Size: round(size)})
	}
	for rank, step := 0, max(int(niceStep(float64(ranks)/12)), 1); rank < ranks; rank += step {
		m.Ticks = append(m.Ticks, tick{At: round((float64(rank/per) + 0.5) * m.Scale), Label: fmt.Sprint(rank)})
	}
	for line := 1; line < m.Cells && m.Scale >= 8; line++ {
		m.Grid += fmt.Sprintf("M%d 0v%dM0 %[1]dh%[2]d", line, m.Cells)
	}
	return m
}

// stuckPairs returns the source and destination of each stuck copy or message in the report. For an obcount report it
// adds every flow that waits for a buffer, unless the job is so large that the marks would hide the picture.
func (s *Summary) stuckPairs() []journal.Flow {
	const markedRanks = 48
	var pairs []journal.Flow
	for _, op := range s.Stuck {
		if op.Copy != nil {
			pairs = append(pairs, journal.Flow{Src: op.Copy.Src.Rank, Dst: op.Copy.Dst.Rank})
		}
		if m := op.Message; m != nil && m.From != watchdog.Any {
			pairs = append(pairs, journal.Flow{Src: m.From, Dst: m.To})
		}
	}
	for _, r := range s.PerRank {
		for _, wait := range r.Waits {
			if s.Cause != watchdog.OBCount || wait.Wait != watchdog.WaitBuffer || s.recording.Ranks > markedRanks {
				continue
			}
			for _, peer := range wait.Peers {
				pairs = append(pairs, journal.Flow{Src: r.Rank, Dst: peer})
			}
		}
	}
	slices.SortFunc(pairs, byPair)
	return slices.Compact(pairs)
}

// shade fills in Shades and the scale. It joins a row's adjacent cells of one shade, which keeps a large page small.
func (m *matrix) shade() {
	cells := slices.DeleteFunc(slices.Concat(m.Hover.Bytes...), func(bytes uint64) bool { return bytes == 0 })
	if len(cells) == 0 {
		return
	}
	least, most := float64(slices.Min(cells)), float64(slices.Max(cells))
	m.Least, m.Most = "0", formatBytes(slices.Max(cells))
	m.Logarithmic = most > linearRatio*least
	if m.Logarithmic {
		m.Least = formatBytes(slices.Min(cells))
	}
	shadeOf := func(bytes uint64) int {
		share := float64(bytes) / most
		if bytes == 0 {
			return -1
		} else if m.Logarithmic {
			share = math.Log(float64(bytes)/least) / math.Log(most/least)
		}
		return min(int(share*shades), shades-1)
	}
	var paths [shades]strings.Builder
	for y, row := range m.Hover.Bytes {
		for x := 0; x < len(row); {
			shade, run := shadeOf(row[x]), 1
			for x+run < len(row) && shadeOf(row[x+run]) == shade {
				run++
			}
			if shade >= 0 {
				fmt.Fprintf(&paths[shade], "M%d %dh%dv1H%[1]dz", x, y, run)
			}
			x += run
		}
	}
	for shade := range paths {
		m.Shades[shade] = paths[shade].String()
	}
}
