package monitor

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

const (
	// An outage ends once its link has been up, with no further loss, for outageGap. By then the other end has told its
	// side too, and a burst of resets counts as one outage.
	outageGap = time.Second
	// outageBurst outages get notices of their own, and after those one for each outagePrice. The rest are folded into
	// a total, which is printed after a wait that doubles between the two limits for as long as there are more.
	outageBurst              = 4
	outagePrice              = time.Minute
	minFoldWait, maxFoldWait = 2 * time.Second, 10 * time.Minute
	// slowWarnings is how many links get a warning about a slow interface. One bad cable may slow down thousands.
	slowWarnings = 4
)

// A linkID is the two ends of a link, the lower rank first.
type linkID [2]int

func linkBetween(a, b int) linkID { return linkID{min(a, b), max(a, b)} }

func (id linkID) String() string { return fmt.Sprintf("ranks %d and %d", id[0], id[1]) }

// notices is the coordinator's record of the job's links. It has only those that have had some news.
type notices struct {
	links map[linkID]*linkRecord
	// open holds the links whose outages have not ended.
	open map[linkID]*linkRecord
	// Each outage with notices moves paidUntil forward by outagePrice. It may lead the clock by outageBurst prices.
	paidUntil time.Duration
	folded    foldedOutages
	slowLinks int
}

type linkRecord struct {
	// ends holds the latest news from the two ends, and lossesBefore their Losses from before the latest outage.
	ends         [2]linkNews
	lossesBefore [2]int
	// teller is the end that knows best why that outage began, and firstNews is the first that it told of it.
	teller    int
	firstNews linkNews
	// The coordinator first heard of the outage at heardAt, and last heard more of it at changedAt.
	heardAt, changedAt time.Duration
	downFor            time.Duration
	// ownNotices is set if the outage is not folded, and printedLoss once the first of its notices has been printed.
	ownNotices, printedLoss bool
	// printedDetour is set from a notice about a detour until the one about its end.
	printedDetour bool
}

// hasTold reports whether an end has told of the latest outage.
func (r *linkRecord) hasTold(end int) bool { return r.ends[end].Losses > r.lossesBefore[end] }

func (r *linkRecord) down() bool { return r.ends[0].Down || r.ends[1].Down }

func (r *linkRecord) detoured() bool { return r.ends[0].Detour || r.ends[1].Detour }

// losses counts the connections of the latest outage. Both ends usually see each of them.
func (r *linkRecord) losses() int {
	return max(r.ends[0].Losses-r.lossesBefore[0], r.ends[1].Losses-r.lossesBefore[1])
}

// foldedOutages holds the outages that have no notices of their own.
type foldedOutages struct {
	// losses counts their connections since the latest total. links also keeps those that were still down then.
	losses int
	links  map[linkID]*linkRecord
	// The next total is due at dueAt, or 0 if there is nothing new. The latest was printed at printedAt, after wait.
	dueAt, printedAt, wait time.Duration
}

func (m *Monitor) printNotice(kind, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	m.config.Recorder.Notice(text)
	m.printf("sluice: %s: %s\n", kind, text)
}

func (m *Monitor) onLinkNews(from int, news linkNews) {
	n, id := &m.notices, linkBetween(from, news.Peer)
	if !m.validRanks(id[:]) || m.verdicts.ending || m.verdicts.cutsOff(id) {
		return
	}
	r, end := n.links[id], slices.Index(id[:], from)
	if r == nil {
		r = &linkRecord{}
		n.links[id] = r
	}
	before := r.ends[end]
	if news.Serial <= before.Serial {
		return
	}
	if news.Slow != "" && r.ends[0].Slow == "" && r.ends[1].Slow == "" {
		m.warnOfSlowInterface(news.Slow)
	}
	switch {
	case news.Losses == before.Losses:
	case n.open[id] == nil:
		m.beginOutage(id, r)
		r.teller, r.firstNews = end, news
	case !r.hasTold(end) && !r.firstNews.Silent && (news.Silent || strings.HasSuffix(r.firstNews.Cause, snapshot.LostByPeer)):
		// The other end saw only what this one did about the loss.
		r.teller, r.firstNews = end, news
	}
	losses := r.losses()
	r.ends[end] = news
	switch {
	case n.open[id] == nil:
		if r.printedDetour && !r.detoured() {
			r.printedDetour = false
			m.printNotice("notice", "the connection between %v is back on its own interface, %s on rank %d", id, news.BackOn, from)
		}
	case news.Losses > before.Losses || news.Down != before.Down:
		r.changedAt, r.downFor = m.now, max(r.downFor, news.DownFor)
		if !r.ownNotices {
			n.folded.add(m.now, id, r, r.losses()-losses)
		}
	}
}

func (m *Monitor) warnOfSlowInterface(text string) {
	m.notices.slowLinks++
	switch {
	case m.notices.slowLinks <= slowWarnings:
		m.printNotice("warning", "%s; check that interface and its path, or leave it out with -ll:interfaces", text)
	case m.notices.slowLinks == slowWarnings+1:
		m.printNotice("warning", "more links have a slow interface, and get no warning; sluice status shows the rate of each connection")
	}
}

func (m *Monitor) beginOutage(id linkID, r *linkRecord) {
	n := &m.notices
	n.open[id] = r
	r.heardAt, r.downFor, r.lossesBefore = m.now, 0, [2]int{r.ends[0].Losses, r.ends[1].Losses}
	paidUntil := max(n.paidUntil, m.now) + outagePrice
	r.ownNotices, r.printedLoss = paidUntil-m.now <= outageBurst*outagePrice, false
	if r.ownNotices {
		n.paidUntil = paidUntil
	}
}

func (m *Monitor) printLoss(id linkID, r *linkRecord) {
	r.printedLoss = true
	if news := r.firstNews; news.Unconnected {
		m.printNotice("notice", "rank %d cannot connect to rank %d, and keeps trying: %s", id[r.teller], news.Peer, news.Cause)
	} else {
		m.printNotice("notice", "rank %d lost a connection to rank %d, and reconnects: %s", id[r.teller], news.Peer, news.Cause)
	}
}

func (m *Monitor) printReturn(id linkID, r *linkRecord) {
	took := "in under a second"
	if r.downFor >= time.Second {
		took = fmt.Sprintf("after %.1fs", r.downFor.Seconds())
	}
	end := r.teller
	if r.ends[1-end].Detour && !r.ends[end].Detour {
		end = 1 - end
	}
	text := fmt.Sprintf("the connection between %v is back %s, over %s", id, took, r.ends[end].BackOn)
	r.printedDetour = r.detoured()
	if r.printedDetour {
		text = fmt.Sprintf("the connection between %v is back %s, over another path: %s on rank %d", id, took, r.ends[end].BackOn, id[end])
	}
	if r.losses() > 1 {
		text += fmt.Sprintf("; %d connections were lost in all", r.losses())
	}
	m.printNotice("notice", "%s", text)
}

func (f *foldedOutages) add(now time.Duration, id linkID, r *linkRecord, losses int) {
	if f.links == nil {
		f.links = map[linkID]*linkRecord{}
	}
	f.links[id] = r
	f.losses += losses
	if f.dueAt != 0 {
		return
	}
	if now-f.printedAt > maxFoldWait {
		f.wait = 0
	}
	f.wait = min(max(2*f.wait, minFoldWait), maxFoldWait)
	f.dueAt = now + f.wait
}

func (m *Monitor) printFolded() {
	f := &m.notices.folded
	links, losses, detoured := len(f.links), f.losses, 0
	var ranks []int
	for id, r := range f.links {
		ranks = append(ranks, id[:]...)
		if !r.down() {
			delete(f.links, id)
		}
		if !r.down() && r.detoured() {
			detoured++
		}
	}
	f.losses, f.dueAt, f.printedAt = 0, 0, m.now
	if links == 0 {
		return
	}
	m.printNotice("notice", "on %s of %s, %s lost since the last notice; links still down: %d; on another path: %d",
		count(links, "link", "links"), watchdog.NameRanks(snapshot.Union(ranks, nil)), count(losses, "more connection was", "more connections were"), len(f.links), detoured)
}

func count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", many)
}

// advanceOutages prints what is due for each open outage, given that the ends have told all that happened before a time.
func (m *Monitor) advanceOutages(toldUntil time.Duration) {
	for id, r := range m.notices.open {
		if r.ownNotices && !r.printedLoss && (r.hasTold(0) && r.hasTold(1) || r.heardAt <= toldUntil) {
			m.printLoss(id, r)
		}
		if r.down() || r.changedAt > toldUntil {
			continue
		}
		delete(m.notices.open, id)
		if r.ownNotices {
			m.printReturn(id, r)
		}
	}
}

func (m *Monitor) printDueNotices() {
	m.advanceOutages(m.now - max(outageGap, m.spareTimeout()))
	if due := m.notices.folded.dueAt; due != 0 && m.now >= due {
		m.printFolded()
	}
}

// printLastNotices prints what was held back in case more would follow.
func (m *Monitor) printLastNotices() {
	if m.verdicts.ending {
		return
	}
	m.watchLinks(m.config.Ledger.Snapshot().Links)
	m.advanceOutages(m.now)
	if m.notices.folded.dueAt != 0 {
		m.printFolded()
	}
}

// dropNoticesWithVerdict forgets the outages that a verdict has ended. Its report says all that is left to say.
func (m *Monitor) dropNoticesWithVerdict() {
	hasVerdict := func(id linkID, _ *linkRecord) bool { return m.verdicts.cutsOff(id) }
	maps.DeleteFunc(m.notices.open, hasVerdict)
	maps.DeleteFunc(m.notices.folded.links, hasVerdict)
}
