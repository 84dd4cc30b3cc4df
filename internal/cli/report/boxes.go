package report

import (
	"fmt"
	"slices"
)

const (
	boxWidth, boxHeight = 190, 88
	columnGap, rowGap   = 42, 14
	loopDrop            = 30
)

type chain struct {
	Width, Height int
	Boxes         []*box
	// Arrows are SVG paths.
	Arrows []string
	// Aside names the ranks that wait, but not for a culprit.
	Aside string
}

type box struct {
	X, Y, Width, Height int
	Class, Title, Text  string

	ranks, peers []int
}

func (b *box) waitsOn(other *box) bool {
	return slices.ContainsFunc(b.peers, func(peer int) bool { return slices.Contains(other.ranks, peer) })
}

// untangle puts a column in the order of the one that it points to.
func untangle(column, next []*box) []*box {
	slices.SortStableFunc(column, func(a, b *box) int { return slices.IndexFunc(next, a.waitsOn) - slices.IndexFunc(next, b.waitsOn) })
	return column
}

// layOut centres each column.
func layOut(columns [][]*box) chain {
	tall := func(column []*box) int { return len(column)*(boxHeight+rowGap) - rowGap }
	c := chain{Width: len(columns)*(boxWidth+columnGap) - columnGap}
	for _, column := range columns {
		c.Height = max(c.Height, tall(column))
	}
	for i, column := range columns {
		for row, b := range column {
			b.X, b.Y, b.Width, b.Height = i*(boxWidth+columnGap), (c.Height-tall(column))/2+row*(boxHeight+rowGap), boxWidth, boxHeight
			c.Boxes = append(c.Boxes, b)
		}
	}
	return c
}

// arrow ends with a straight piece, on which its head lies.
func arrow(from, to *box) string {
	const head = 9
	x0, y0, x1, y1 := from.X+boxWidth, from.Y+boxHeight/2, to.X-head, to.Y+boxHeight/2
	return fmt.Sprintf("M%d %dC%d %[2]d %[3]d %d %d %[4]dh%[6]d", x0, y0, (x0+x1)/2, y1, x1, head)
}
