package monitor

import (
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/watchdog"
)

const reportHeadline = "sluice watchdog: cause="

func failedLink(a, b int) snapshot.Finding {
	return snapshot.Finding{Cause: watchdog.LinkFailed, Culprits: []int{a, b}}
}

func TestTwoFindersGiveOneReport(t *testing.T) {
	runJob(t, 4, func(j *job) {
		ranks := []*testRank{j.monitor(0), j.monitor(1), j.monitor(2), j.monitor(3)}
		pass(time.Second)
		ranks[2].ReportFinding(failedLink(2, 3))
		ranks[3].ReportFinding(failedLink(2, 3))
		pass(testTimeout)
		for _, r := range ranks {
			r.wantCalls("apply link-failed: ranks 2-3")
		}
		ranks[0].wantPrinted(1, reportHeadline)
		for _, r := range ranks[1:] {
			r.wantPrinted(0, reportHeadline)
			r.wantPrinted(1, "rank 0 prints the report")
		}
	})
}

func TestNextRankReportsIfTheLowestDoesNotAnswer(t *testing.T) {
	runJob(t, 3, func(j *job) {
		lowest, next, finder := j.peer(0), j.monitor(1), j.monitor(2)
		pass(time.Second)
		finder.ReportFinding(failedLink(1, 2))
		lowest.take(1, reportRequests)
		pass(forwardTimeout - fastInterval)
		lowest.take(0, queries)

		pass(2 * fastInterval)
		lowest.take(1, queries)
		pass(snapshotTimeout + fastInterval)
		next.wantPrinted(1, reportHeadline)
		next.wantPrinted(1, "no answer in time from rank 0")
		finder.wantPrinted(1, "rank 1 prints the report")
		finder.wantCalls("apply link-failed: ranks 1-2")
	})
}

func TestFinderReportsItselfAfterTwoTries(t *testing.T) {
	runJob(t, 4, func(j *job) {
		first, second, third, finder := j.peer(0), j.peer(1), j.peer(2), j.monitor(3)
		finder.ReportFinding(failedLink(2, 3))
		pass(testWarn)
		first.take(1, reportRequests)
		second.take(1, reportRequests)
		third.take(0, reportRequests)
		finder.wantPrinted(1, reportHeadline)
		finder.wantPrinted(1, "no answer in time from ranks 0-2")
	})
}

func TestRanksThatRefuseUseUpNoTry(t *testing.T) {
	runJob(t, 4, func(j *job) {
		j.peer(0).Refuse(true)
		j.peer(1).Refuse(true)
		third, finder := j.peer(2), j.monitor(3)
		finder.ReportFinding(failedLink(2, 3))
		third.take(1, reportRequests)
	})
}

func TestInquiryGivesWayToThatOfALowerRank(t *testing.T) {
	runJob(t, 3, func(j *job) {
		lower, middle, finder := j.peer(0), j.monitor(1), j.peer(2)
		f := failedLink(1, 2)
		finder.send(1, message{ReportRequest: &reportRequest{Finding: f}})
		lower.take(1, queries)
		lower.send(1, message{Query: &query{Inquiry: 1, Finding: &f}})
		pass(testWarn)
		middle.wantPrinted(0, "sluice")
	})
}

func TestRankThatHasHadAMessageRefutesAStall(t *testing.T) {
	runJob(t, 3, func(j *job) {
		// Rank 0 pings rank 1, and so knows that it is alive.
		reporter, _, finder := j.monitor(0), j.peer(1), j.peer(2)
		pass(testTimeout)
		f := snapshot.Finding{Cause: watchdog.PeerStalled, Culprits: []int{1}, Stalled: testTimeout}
		finder.send(0, message{ReportRequest: &reportRequest{Finding: f}})
		if sign := finder.take(1, signsOfLife)[0].Alive; sign.Rank != 1 || sign.Ago > 2*maxPingInterval {
			t.Errorf("the sign of life is %+v", sign)
		}
		pass(testWarn)
		reporter.wantCalls()
	})
}

func TestSummaryGoesToTheNextCoordinatorOnceTheFirstIsLost(t *testing.T) {
	runJob(t, 3, func(j *job) {
		first, second, waiting := j.peer(0), j.peer(1), j.monitor(2)
		waiting.config.Ledger.Waits.Begin(ledger.Endless, true)
		pass(testTimeout - time.Second)
		first.take(0, summaries)
		pass(2 * time.Second)
		first.take(1, summaries)
		second.take(0, summaries)

		second.send(2, verdictOf(1, 1, watchdog.PeerStalled, 0))
		pass(time.Second)
		if s := second.take(1, summaries)[0].Summary; !s.Waiting {
			t.Errorf("the new coordinator got %+v", s)
		}
	})
}

func TestCycleIsADeadlockOnlyIfItsRanksConfirmIt(t *testing.T) {
	events := []snapshot.Ref{{Rank: 1, Number: 7}, {Rank: 2, Number: 1 << 40}}
	cycle := []snapshot.Edge{{From: events[0], To: events[1]}, {From: events[1], To: events[0]}}
	for confirmed, want := range map[int][]string{1: nil, 2: {"apply deadlock: ranks 1-2"}} {
		runJob(t, 3, func(j *job) {
			coordinator, peers := j.monitor(0), []*peer{j.peer(1), j.peer(2)}
			for i, p := range peers {
				p.send(0, message{Summary: &summary{Edges: cycle[i : i+1]}})
			}
			pass(fastInterval)
			for i, p := range peers {
				asked := p.take(1, queries)[0]
				if !slices.Equal(asked.Query.Finding.Cycle, cycle) {
					t.Fatalf("the query is about %+v", asked.Query.Finding)
				}
				s := snapshot.Snapshot{Rank: i + 1, Pending: []watchdog.Operation{{Rank: i + 1, Requester: i + 1, Number: events[i].Number}}}
				if i < confirmed {
					s.Edges = cycle[i : i+1]
				}
				asked.reply(message{Answer: &answer{Inquiry: asked.Query.Inquiry, Snapshot: &s}})
			}
			pass(time.Second)
			coordinator.wantCalls(want...)
		})
	}
}
