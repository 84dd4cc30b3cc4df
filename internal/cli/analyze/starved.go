package analyze

import (
	"bytes"

	"github.com/sluice/sluice/watchdog"
)

// inevitableHang opens what a rank of Realm's logs, in newer versions, when it has more
// endpoints than output buffers. It then aborts instead of freezing. The record goes on:
//
//	... on node RANK. This node was configured with the option -gex:obcount to have COUNT but ...
const inevitableHang = "Detected inevitable hang"

// searchStarved takes what it can of such a record, which may have been cut short, and
// reports whether text is one.
func (l *faultList) searchStarved(text []byte, rank int, at position) bool {
	_, rest, found := bytes.Cut(text, []byte(inevitableHang))
	if !found {
		return false
	}
	c := cursor{rest: rest}
	c.until(" on node ")
	node := c.rank()
	if c.expect("."); !c.failed {
		rank, l.starvedRanks = node, max(l.starvedRanks, node+1)
	}
	c.until("-gex:obcount to have ")
	count := c.number()
	if c.expect(" "); !c.failed && count <= maxObcount {
		l.obcount = max(l.obcount, int(count))
	}
	l.add(watchdog.OBCount, text, rank, at)
	return true
}
