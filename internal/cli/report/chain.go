package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// The chain of waits is a diagram of which ranks wait for which. It reads from left to right, and ends in the cause.
// Its size does not depend on the job's size, because ranks that wait in the same way share a box, and so do all the
// ranks that are far from the culprits.
const (
	chainColumns = 5
	columnBoxes  = 4
)

func (s *Summary) chain(g waitGraph) chain {
	if len(s.Cycle) > 0 {
		return s.cycle()
	}
	words := wordsFor(s.Cause)
	culprits := boxes(g.layers[0], "culprit", func(rank int) watchdog.Backlog { return s.ownWait(g, rank) })
	columns := [][]*box{{{Class: "cause", Title: words.title, Text: words.detail}}, culprits}
	for _, culprit := range culprits {
		culprit.Text = cmp.Or(culprit.Text, s.describeProcess(culprit.ranks))
	}
	for depth := 1; depth < len(g.layers); depth++ {
		if behind := g.layers[depth:]; len(columns) == chainColumns-1 && len(behind) > 1 {
			ranks := snapshot.Union(slices.Concat(behind...), nil)
			columns = append(columns, []*box{{
				Class: "waiter far", Title: titleOf(ranks), ranks: ranks, peers: g.layers[depth-1],
				Text: fmt.Sprintf("wait behind these, up to %d steps from the culprit", len(g.layers)-1),
			}})
			break
		}
		columns = append(columns, sortByTarget(boxes(g.layers[depth], "waiter", g.reason), columns[len(columns)-1]))
	}
	if len(g.layers) == 1 {
		columns = s.addMutualWaits(columns, g)
	}
	slices.Reverse(columns)
	c := layOut(columns)
	for i, column := range columns[1:] {
		for _, from := range columns[i] {
			for _, to := range column {
				if to.Class == "cause" || from.waitsOn(to) {
					c.Arrows = append(c.Arrows, arrow(from, to))
				}
			}
		}
	}
	var unrelated []int
	for _, r := range s.PerRank {
		if len(r.Waits) > 0 && !g.reaches(r.Rank) {
			unrelated = append(unrelated, r.Rank)
		}
	}
	if len(unrelated) > 0 {
		c.Unrelated = "Also unfinished, with no recorded wait that leads to a culprit: work on " + watchdog.NameRanks(unrelated) + "."
	}
	return c
}

// ownWait returns what a culprit itself waits for. It returns nothing for a lost or stalled rank.
func (s *Summary) ownWait(g waitGraph, rank int) watchdog.Backlog {
	waits := g.of[rank]
	if len(waits) == 0 || s.Cause == watchdog.PeerLost || s.Cause == watchdog.PeerStalled {
		return watchdog.Backlog{}
	}
	wait := waits[max(slices.IndexFunc(waits, func(w watchdog.Backlog) bool { return len(s.Stuck) > 0 && w.Wait == s.Stuck[0].Wait }), 0)]
	wait.Ranks = nil
	return wait
}

// addMutualWaits adds a column that shows how the culprits wait for each other. It is used if no other rank waits for
// them.
func (s *Summary) addMutualWaits(columns [][]*box, g waitGraph) [][]*box {
	mutual := func(rank int) watchdog.Backlog {
		own := s.ownWait(g, rank)
		for _, wait := range g.of[rank] {
			if own.Count > 0 && wait.Wait != own.Wait && slices.ContainsFunc(wait.Peers, g.reaches) {
				wait.Ranks = nil
				return wait
			}
		}
		return watchdog.Backlog{}
	}
	ranks := slices.DeleteFunc(slices.Clone(s.Culprits), func(rank int) bool { return mutual(rank).Count == 0 })
	if len(ranks) == 0 {
		return columns
	}
	return append(columns, boxes(ranks, "waiter", mutual))
}

// describeProcess gives the PID and host of a box's rank and how its process ended, or "" if the box has several ranks.
func (s *Summary) describeProcess(ranks []int) string {
	for _, suspect := range s.Suspects {
		if slices.Equal(ranks, []int{suspect.Rank}) {
			return fmt.Sprintf("pid %d on %s %s", suspect.PID, suspect.Host, suspect.Fate)
		}
	}
	return ""
}

// boxes makes the column for one layer of a waitGraph. Each rank gets a box if they all fit. Otherwise each kind of
// wait gets a box, and the last box also takes the kinds that do not fit.
func boxes(ranks []int, class string, waitOf func(rank int) watchdog.Backlog) []*box {
	var column []*box
	var sums []watchdog.Backlog
	for _, rank := range ranks {
		wait := waitOf(rank)
		at := slices.IndexFunc(sums, func(sum watchdog.Backlog) bool { return sum.Kind == wait.Kind && sum.Wait == wait.Wait })
		switch {
		case len(column) < columnBoxes && (at < 0 || len(ranks) <= columnBoxes):
			at = len(column)
			column = append(column, &box{Class: class})
			sums = append(sums, watchdog.Backlog{Kind: wait.Kind, Wait: wait.Wait})
		case at < 0:
			at = columnBoxes - 1
			sums[at].Kind, sums[at].Wait = "operation", watchdog.WaitPeer
		}
		column[at].ranks = append(column[at].ranks, rank)
		sums[at].Count += wait.Count
		sums[at].Peers = snapshot.Union(sums[at].Peers, wait.Peers)
	}
	for i, b := range column {
		b.Title, b.peers = titleOf(b.ranks), sums[i].Peers
		if sums[i].Count > 0 {
			b.Text = sums[i].String()
		}
	}
	return column
}

func titleOf(ranks []int) string {
	const room = 22
	if title := watchdog.NameRanks(ranks); len(title) <= room {
		return title
	}
	return count(len(ranks), "rank")
}

// cycle draws a deadlock's operations, the last of which waits for the first.
func (s *Summary) cycle() chain {
	var columns [][]*box
	for _, op := range first(s.Cycle, chainColumns) {
		columns = append(columns, []*box{{Class: "culprit", Title: "rank " + strconv.Itoa(op.Rank), Text: op.String()}})
	}
	if more := s.CycleLength - (chainColumns - 1); more > 1 {
		columns[len(columns)-1][0] = &box{Class: "culprit far", Title: fmt.Sprint(more, " more operations"), Text: "each waits for the next"}
	}
	c := layOut(columns)
	for i, to := range c.Boxes[1:] {
		c.Arrows = append(c.Arrows, arrow(c.Boxes[i], to))
	}
	const turn = 12
	from, to := c.Boxes[len(c.Boxes)-1].X+2*boxWidth/3, boxWidth/3
	c.Height += loopDrop + 2
	c.Arrows = append(c.Arrows, fmt.Sprintf("M%d %dv%d q0 %[4]d -%[4]d %[4]dH%d q-%[4]d 0 -%[4]d -%[4]dv-%[3]d", from, boxHeight, loopDrop-turn, turn, to+turn))
	return c
}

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
	// Unrelated is a sentence that names the ranks which wait, but not for a culprit.
	Unrelated string
}

type box struct {
	X, Y, Width, Height int
	Class, Title, Text  string

	ranks, peers []int
}

func (b *box) waitsOn(other *box) bool {
	return slices.ContainsFunc(b.peers, func(peer int) bool { return slices.Contains(other.ranks, peer) })
}

// sortByTarget sorts a column in the order of the boxes that it points to, so that few arrows cross.
func sortByTarget(column, next []*box) []*box {
	slices.SortStableFunc(column, func(a, b *box) int { return slices.IndexFunc(next, a.waitsOn) - slices.IndexFunc(next, b.waitsOn) })
	return column
}

// layOut positions the boxes, and centers each column vertically.
func layOut(columns [][]*box) chain {
	height := func(column []*box) int { return len(column)*(boxHeight+rowGap) - rowGap }
	c := chain{Width: len(columns)*(boxWidth+columnGap) - columnGap}
	for _, column := range columns {
		c.Height = max(c.Height, height(column))
	}
	for i, column := range columns {
		for row, b := range column {
			b.X, b.Y = i*(boxWidth+columnGap), (c.Height-height(column))/2+row*(boxHeight+rowGap)
			b.Width, b.Height = boxWidth, boxHeight
			c.Boxes = append(c.Boxes, b)
		}
	}
	return c
}

// arrow returns the SVG path between two boxes. It ends with a straight piece for the arrowhead.
func arrow(from, to *box) string {
	const head = 9
	x0, y0, x1, y1 := from.X+boxWidth, from.Y+boxHeight/2, to.X-head, to.Y+boxHeight/2
	return fmt.Sprintf("M%d %dC%d %[2]d %[3]d %d %d %[4]dh%[6]d", x0, y0, (x0+x1)/2, y1, x1, head)
}
