package monitor

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/watchdog"
)

func TestWhatProvesADeath(t *testing.T) {
	for name, c := range map[string]struct {
		fault func(*peer)
		// proof is "" if the fault must lead to no verdict within two seconds.
		proof string
	}{
		"a reset":               {func(p *peer) { p.Cut() }, ""},
		"a refusal":             {func(p *peer) { p.Refuse(true) }, ""},
		"a reset and a refusal": {func(p *peer) { p.Refuse(true); p.Cut() }, ""},
		"an orderly close":      {(*peer).closeConns, ""},
		"a refusal long after an orderly close": {func(p *peer) {
			p.closeConns()
			pass(2 * time.Second)
			p.Refuse(true)
			p.Cut()
		}, ""},
		"an orderly close and a refusal": {(*peer).Kill, "it closed its connection, and no longer listens"},
		// The ping is unread, so only the liveness conn is closed in order.
		"the death of a stopped process": {func(p *peer) {
			p.Hold(true)
			pass(maxPingInterval + fastInterval)
			p.Kill()
		}, "it closed its connection, and no longer listens"},
		"the launcher's word": {func(p *peer) { p.job.fates.Store(1, "was killed") }, "its launcher says that it has ended"},
	} {
		t.Run(name, func(t *testing.T) {
			runJob(t, 2, func(j *job) {
				finder, suspect := j.monitor(0), j.peer(1)
				pass(time.Second)
				c.fault(suspect)
				pass(2 * time.Second)
				if c.proof == "" {
					finder.wantCalls()
					return
				}
				finder.wantCalls("apply peer-lost: rank 1")
				finder.wantPrinted(1, "rank 0 finds rank 1 gone: "+c.proof)
			})
		})
	}
}

func TestLastingRefusalIsAStallAndNotADeath(t *testing.T) {
	runJob(t, 2, func(j *job) {
		finder, firewalled := j.monitor(0), j.peer(1)
		pass(time.Second)
		firewalled.Refuse(true)
		firewalled.Cut()
		pass(testTimeout / 2)
		finder.wantCalls("apply peer-stalled: rank 1")
		finder.wantPrinted(1, "cannot tell a dead process from a firewall\n")
	})
}

func TestRankThatEndsAfterAFatalVerdictIsNotReportedAsLost(t *testing.T) {
	runJob(t, 2, func(j *job) {
		survivor, aborting := j.monitor(0), j.peer(1)
		pass(time.Second)
		aborting.send(0, verdictOf(1, 1, watchdog.Aborted, 1))
		aborting.Kill()
		pass(testTimeout)
		survivor.wantCalls("apply aborted: rank 1", "exit 70")
		survivor.wantPrinted(0, "peer-lost")
	})
}

func TestRankMayLeaveAQuietJob(t *testing.T) {
	runJob(t, 2, func(j *job) {
		last, first := j.monitor(0), j.monitor(1)
		pass(time.Second)
		last.NoteJobIsQuiet()
		first.close(true)
		pass(2 * testTimeout)
		last.wantCalls("peer left")
		last.wantPrinted(0, "sluice")
	})
}

func TestCloseNoticeIsPassedOnOnlyByARankInClose(t *testing.T) {
	for _, inClose := range []bool{false, true} {
		runJob(t, 3, func(j *job) {
			middle, next, leaving := j.monitor(0), j.peer(1), j.peer(2)
			if inClose {
				middle.Closing(ledger.Caller())
			}
			pass(time.Second)
			leaving.send(0, message{CloseNotice: true})
			middle.close(true)
			if inClose {
				middle.wantCalls("peer left")
				next.take(2, closeNotices) // One comes on the probe's conn, and one on the liveness conn.
			} else {
				middle.wantCalls()
				next.take(0, closeNotices)
			}
		})
	}
}
