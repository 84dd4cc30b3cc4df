package monitor

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// A newsroom is a coordinator that a test tells about the links of other ranks.
type newsroom struct {
	*testRank
	serial int
}

func runNewsroom(t *testing.T, ranks int, test func(*job, *newsroom)) {
	t.Helper()
	runJob(t, ranks, func(j *job) {
		j.peer(1)
		j.peer((ranks + 1) / 2)
		test(j, &newsroom{testRank: j.monitor(0)})
	})
}

func (n *newsroom) tell(from int, news linkNews) {
	n.serial++
	news.Serial = n.serial
	n.call(func() { n.onLinkNews(from, news) })
}

func (n *newsroom) wantLines(lines ...string) {
	n.t.Helper()
	if got, want := n.stderr.String(), "sluice: "+strings.Join(lines, "\nsluice: ")+"\n"; got != want {
		n.t.Fatalf("printed:\n%swant:\n%s", got, want)
	}
}

func TestOutageHasOneNoticeForEachStageWhicheverEndTellsFirst(t *testing.T) {
	for _, secondHand := range []string{"reset", snapshot.LostByPeer} {
		runNewsroom(t, 4, func(_ *job, n *newsroom) {
			n.tell(2, linkNews{Peer: 3, Losses: 1, Down: true, Cause: secondHand})
			n.tell(3, linkNews{Peer: 2, Losses: 1, Down: true, Cause: "eth0 failed", Silent: secondHand == "reset"})
			pass(5 * time.Second)
			const lost = "notice: rank 3 lost a connection to rank 2, and reconnects: eth0 failed"
			n.wantLines(lost)

			n.tell(3, linkNews{Peer: 2, Losses: 2, DownFor: 5 * time.Second, BackOn: "eth1"})
			n.tell(2, linkNews{Peer: 3, Losses: 2, DownFor: 4 * time.Second, BackOn: "ens1", Detour: true})
			pass(5 * time.Second)
			n.tell(3, linkNews{Peer: 2, Losses: 2, DownFor: 5 * time.Second, BackOn: "eth0"})
			n.tell(2, linkNews{Peer: 3, Losses: 2, DownFor: 4 * time.Second, BackOn: "ens0"})
			pass(time.Minute)
			n.wantLines(lost,
				"notice: the connection between ranks 2 and 3 is back after 5.0s, over another path: ens1 on rank 2; 2 connections were lost in all",
				"notice: the connection between ranks 2 and 3 is back on its own interface, ens0 on rank 2")
		})
	}
}

func TestBurstOfResetsIsOneOutage(t *testing.T) {
	runNewsroom(t, 4, func(_ *job, n *newsroom) {
		for losses := 1; losses <= 100; losses++ {
			n.tell(2, linkNews{Peer: 3, Losses: losses, Cause: "reset", BackOn: "eth0"})
			n.tell(3, linkNews{Peer: 2, Losses: losses, Cause: "reset", BackOn: "eth0"})
			pass(outageGap / 2)
		}
		n.close(true) // The job ends before the outage is known to have.
		n.wantLines("notice: rank 2 lost a connection to rank 3, and reconnects: reset",
			"notice: the connection between ranks 2 and 3 is back in under a second, over eth0; 100 connections were lost in all")
	})
}

func TestOutagesOfAWholeJobAreFolded(t *testing.T) {
	const ranks = 220
	runNewsroom(t, ranks, func(_ *job, n *newsroom) {
		everyEnd := func(news linkNews) {
			for from := range ranks {
				for news.Peer = range ranks {
					if news.Peer != from {
						n.tell(from, news)
					}
				}
			}
		}
		everyEnd(linkNews{Losses: 1, Down: true})
		pass(2 * minFoldWait)
		const folded = ranks*(ranks-1)/2 - outageBurst
		n.wantPrinted(1, fmt.Sprintf("on %d links of ranks 0-219, %[1]d more connections were lost since the last notice; links still down: %[1]d;", folded))
		everyEnd(linkNews{Losses: 1})
		pass(time.Minute)
		n.wantPrinted(1, "links still down: 0;")
		n.wantPrinted(2*outageBurst+2, "\n")
	})
}

func TestLinkThatKeepsFailingPrintsLittleAndCountsEveryLoss(t *testing.T) {
	runNewsroom(t, 4, func(_ *job, n *newsroom) {
		const minutes, losses = 30, 600
		for i := 1; i <= losses; i++ {
			n.tell(2, linkNews{Peer: 3, Losses: i})
			pass(minutes * time.Minute / losses)
		}
		n.close(true)
		counted := strings.Count(n.stderr.String(), "lost a connection")
		for line := range strings.Lines(n.stderr.String()) {
			var more int
			if _, err := fmt.Sscanf(line, "sluice: notice: on 1 link of ranks 2-3, %d more", &more); err == nil {
				counted += more
			}
		}
		if lines := strings.Count(n.stderr.String(), "\n"); counted != losses || lines > 3*minutes {
			t.Errorf("%d lines tell of %d losses:\n%v", lines, counted, &n.stderr)
		}
	})
}

func TestVerdictEndsTheNoticesOfItsLink(t *testing.T) {
	runNewsroom(t, 4, func(j *job, n *newsroom) {
		n.tell(2, linkNews{Peer: 3, Losses: 1, Down: true})
		j.peer(3).send(0, verdictOf(3, 1, watchdog.LinkFailed, 2, 3))
		n.tell(3, linkNews{Peer: 2, Losses: 1})
		pass(time.Minute)
		n.wantPrinted(0, "notice")
	})
}

func TestSlowLinksGetOneWarningEachUpToALimit(t *testing.T) {
	runNewsroom(t, 20, func(_ *job, n *newsroom) {
		for peer := 3; peer < 20; peer++ {
			n.tell(2, linkNews{Peer: peer, Slow: fmt.Sprint("slow to ", peer, ".")})
			n.tell(peer, linkNews{Peer: 2, Slow: "the other way"})
		}
		pass(time.Second)
		n.wantPrinted(1, "sluice: warning: slow to 3.")
		n.wantPrinted(0, "the other way")
		n.wantPrinted(slowWarnings+1, "sluice: warning:")
	})
}
