package monitor

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

const (
	// speechTime is how long a verdict waits for its report to be written and
	// passed on. awaitJournal says how long it waits for the journal.
	speechTime = 300 * time.Millisecond
	// heraldTime is how long the application's callback waits, or is waited for.
	heraldTime = time.Second
	// exitDelay gives the application time to see its events fail, and return.
	exitDelay = 2 * time.Second
)

type verdictID struct{ Reporter, Number int }

type verdict struct {
	ID     verdictID
	Report *watchdog.Report
}

// notice is the one line of a rank other than the reporter. In a large job such lines are
// all that stays on the screen, so each says how to get the report back.
func (v *verdict) notice(rank int) string {
	line := fmt.Sprintf("sluice: rank %d: %v; rank %d prints the report", rank, &watchdog.Error{Report: v.Report}, v.ID.Reporter)
	if v.Report.Inspect != "" {
		line += "; to see it again, run: " + v.Report.Inspect
	}
	return line
}

// onVerdict takes up a verdict, this rank's own or one that came by a line.
func (m *Monitor) onVerdict(v *verdict, from *line) {
	c, report := &m.court, v.Report
	if c.ending || c.known[v.ID] || report == nil || !m.inJob(report.Culprits) {
		return
	}
	c.known[v.ID] = true
	c.inquiry, c.referredTo, c.patience, c.deferredUntil = nil, nil, 0, 0
	if report.Cause == watchdog.Deadlock {
		m.review.unsettled = nil
	}
	f := snapshot.Finding{Cause: report.Cause, Culprits: report.Culprits, Group: report.Group, GPU: report.GPU}
	if c.covers(f) {
		return
	}
	c.settled[matter(f)] = true
	aftermath := c.isAftermath(v.ID.Reporter, report)
	for _, rank := range report.Culprits {
		c.evicted[rank] = c.evicted[rank] || snapshot.Evicts(report.Cause)
	}
	m.standstill = standstill{}
	if aboutOneRank(report.Cause) {
		for _, rank := range report.Culprits {
			c.condemned[rank], c.settled[charge(report.Cause, rank)] = true, true
		}
	}
	if c.ending = m.ends(report.Cause); c.ending {
		c.final = v
	}

	var waits []func(expired <-chan struct{})
	await := func(done, orElse <-chan struct{}) {
		waits = append(waits, func(expired <-chan struct{}) {
			select {
			case <-done:
			case <-orElse:
			case <-expired:
			}
		})
	}
	recorded := m.awaitJournal(m.recordVerdict(v, aftermath))
	switch {
	case aftermath:
		await(m.say("sluice: rank %d: %v, in the wake of an earlier verdict\n", m.rank, &watchdog.Error{Report: report}), nil)
	case v.ID.Reporter == m.rank:
		await(m.say("%v", report), nil)
		await(m.writeReport(report), nil)
	default:
		await(m.say("%s\n", v.notice(m.rank)), nil)
	}
	if m.config.Witness != nil {
		await(m.config.Witness(report, c.ending), nil)
	}
	for _, l := range m.passOn(v, from) {
		await(l.outbox.flushed(), l.done)
	}
	ruled := make(chan struct{})
	m.tell(report, recorded, ruled)
	c.unenforced++
	m.spawn(func() {
		defer m.post(m.onEnforced)
		defer close(ruled)
		expired := make(chan struct{})
		defer time.AfterFunc(speechTime, func() { close(expired) }).Stop()
		for _, wait := range waits {
			wait(expired)
		}
		m.announce(report)
		<-recorded
		m.enforce(report)
	})
}

// onEnforced follows a verdict that has failed its operations. The ranks notice that progress only at
// their next look, and an inquiry before then would take the same standstill for a new one.
func (m *Monitor) onEnforced() {
	m.court.unenforced--
	m.standstill.next = max(m.standstill.next, m.now+hearingTime+speechTime)
}

// tell gives the application a report once its verdict has taken effect, or has had
// time to. The application may exit on it, so the journal comes first.
func (m *Monitor) tell(report *watchdog.Report, recorded, ruled <-chan struct{}) {
	if m.config.Tell == nil {
		return
	}
	m.herald.add(func() {
		<-recorded
		select {
		case <-ruled:
		case <-time.After(heraldTime):
		}
		m.config.Tell(report)
	})
}

// announce tells the launcher of a verdict that has yet to take effect, so that it does not
// end the ranks for the failure of one while they write their journals.
func (m *Monitor) announce(report *watchdog.Report) {
	if m.config.Announce != nil {
		m.config.Announce(report)
	}
	if m.ends(report.Cause) {
		m.config.Launcher.Verdict(nil, false)
	}
}

// enforce may block on the data path, so the exit is set in train first.
func (m *Monitor) enforce(report *watchdog.Report) {
	// The launcher ends the ranks that cannot end themselves. Where the job goes on, no
	// rank exits for the verdict, so those are all that it takes out of the job.
	ending := m.ends(report.Cause)
	var stalled []int
	if report.Cause == watchdog.PeerStalled || !ending && snapshot.Evicts(report.Cause) {
		stalled = report.Culprits
	}
	if m.config.Action == Freeze {
		m.config.Launcher.Verdict(stalled, false)
		m.config.Stop()
	}
	if ending {
		time.AfterFunc(exitDelay, func() { m.config.Exit(watchdog.ExitStatus) })
	}
	m.config.Launcher.Verdict(stalled, ending)
	m.config.Rule(report, ending)
}

// writeReport returns a channel that is closed when the report file, if there is
// to be one, has been written. Close does not wait for a disk that hangs.
func (m *Monitor) writeReport(report *watchdog.Report) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		if path := m.config.ReportFile; path != "" {
			if err := format.WriteJSON(path, report); err != nil {
				<-m.say("sluice: warning: cannot write -wd:report: %v\n", err)
			}
		}
	}()
	return done
}
