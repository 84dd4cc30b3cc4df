package monitor

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/internal/core/ledger"
)

// closeTimeout is how long Close waits for the last messages to be written, to a connection or to
// standard error. It waits that long only if the reader has stopped.
const closeTimeout = time.Second

// Closing records where the application has called Close. It sends that to the connected ranks at once,
// in case this is the last message that they get.
func (m *Monitor) Closing(site ledger.Site) {
	m.post(func() {
		// A program in another language may close at exit, from no line. ClosedAt must still show that it has.
		m.state.ClosedAt = cmp.Or(site.String(), "an unknown line")
		s := m.snapshot()
		m.broadcast(message{State: &s.State}, nil)
		m.watchLinks(s.Links) // The job may end before the next sample.
	})
}

// NoteJobIsQuiet records that Close has stopped waiting for the job's work, so a rank may now end without a report.
func (m *Monitor) NoteJobIsQuiet() { m.jobIsQuiet.Store(true) }

// Close ends the monitor. quiet says that the whole job is known to have finished. If a verdict
// has scheduled the process's exit, that still happens.
func (m *Monitor) Close(quiet bool) {
	m.call(m.printLastNotices)
	m.sendLastMessages(quiet)
	// The endpoint closes first, so that a peer which sees a connection end is refused when it dials again.
	_ = m.config.Endpoint.Close()
	m.cancel()
	m.goroutines.Wait()
	if len(m.verdicts.known) == 0 {
		// The job has ended well, perhaps before a sample could clear its warnings.
		m.clearWarnings(nil)
		m.clearStandstill()
	}
	m.stderr.close(closeTimeout)
	m.notify.close(notifyTimeout)
}

// sendLastMessages writes every verdict, and the close notice if one is due, to every connection. It waits for those
// writes, up to a timeout.
//
// After a fault in the last steps of Runtime.Close, some ranks learn that the job is quiet and end, while others still
// wait to learn it and would report those as lost. So a rank that closes in a quiet job after any fault sends a close
// notice, and the receiver closes too. A job without faults sends none.
func (m *Monitor) sendLastMessages(quiet bool) {
	var connected, dialing []write
	m.call(func() {
		notice := quiet && (m.gotCloseNotice || len(m.verdicts.settled) > 0)
		for _, c := range m.conns.list(true) {
			if !notice && m.relay.count == 0 || !m.peerMayRead(c) {
				continue
			}
			if c.liveness && !m.verdicts.ending {
				m.relay.catchUp(c)
			}
			if notice {
				c.send(message{CloseNotice: true})
			}
			if c.connected {
				connected = append(connected, c.flush())
			} else {
				dialing = append(dialing, c.flush())
			}
		}
	})
	awaitWrites(deliveryTimeout, dialing...)
	awaitWrites(closeTimeout, connected...)
}

func (m *Monitor) onCloseNotice() {
	// A rank that a verdict has removed from the job may get a notice without being in Close.
	if m.state.ClosedAt == "" || m.gotCloseNotice {
		return
	}
	m.gotCloseNotice = true
	m.jobIsQuiet.Store(true)
	m.spawn(m.config.PeerLeft)
	if m.inquiry != nil && endsQuietJob(m.inquiry.finding.Cause) {
		m.inquiry = nil
	}
}
