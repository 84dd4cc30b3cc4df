package monitor

import (
	"fmt"
	"io"
	"time"

	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/job/rendezvous"
)

const (
	// warningJournalTime is how long a warning waits for the journal before it is printed, so that a job which is killed
	// as soon as it has warned still leaves a journal. A verdict ends that wait.
	warningJournalTime = 3 * time.Second
	// A verdict waits for the journal for journalTimePerRank times the job's size, within these limits. All ranks create
	// their journals in one folder, where files can be created only one at a time.
	journalTimePerRank             = 100 * time.Millisecond
	minJournalTime, maxJournalTime = time.Second, rendezvous.JournalTime
	// minRecordedSilence is the shortest silence of a peer that is worth recording.
	minRecordedSilence = 2 * fastInterval
)

// A warning message makes the ranks that have found nothing begin their journals. Each rank passes
// on only the first that it gets, so a job's warnings cost one message each way on each conn.
type warning struct {
	Finder  int
	Finding snapshot.Finding
}

type journalState struct {
	sharedWarning, printedError bool
	// nextVerdict is closed by the next verdict.
	nextVerdict chan struct{}
	// lastWait is what awaitJournal returned for the latest verdict, or nil.
	lastWait <-chan struct{}
}

func (m *Monitor) recordSample(s snapshot.Snapshot) {
	var silent []snapshot.Silence
	for rank, p := range m.probes {
		if silence := p.silence(m.now); silence >= minRecordedSilence && !m.verdicts.lost[rank] {
			peer := p.lastState(m.now)
			m.locate(&peer)
			silent = append(silent, snapshot.Silence{Suspect: peer, For: silence})
		}
	}
	s.Still, s.Idle = m.stillTime(), m.idleTime()
	m.config.Recorder.Observe(s, m.detector.Still(m.now), silent)
}

// printWarning records a warning, and then prints it with the command that shows the record.
func (m *Monitor) printWarning(f snapshot.Finding, headline, details string) {
	written := m.config.Recorder.Warn(m.rank, f)
	m.shareWarning(warning{Finder: m.rank, Finding: f}, nil)
	nextVerdict := m.journal.nextVerdict
	m.stderr.add(func() {
		select {
		case <-written:
		case <-nextVerdict:
		case <-m.ctx.Done():
		case <-time.After(warningJournalTime):
		}
		if folder := m.config.Recorder.Folder(); folder != "" {
			headline += "; for the evidence, run: " + reportCommand(folder)
		}
		_, _ = io.WriteString(m.config.Stderr, "sluice: warning: "+headline+"\n"+details)
	})
}

func reportCommand(folder string) string { return format.CommandLine("sluice", "report", folder) }

func (m *Monitor) onWarning(w warning, from *conn) {
	if !m.journal.sharedWarning && m.validRanks(w.Finding.Culprits) {
		m.config.Recorder.Warn(w.Finder, w.Finding)
		m.shareWarning(w, from)
	}
}

func (m *Monitor) shareWarning(w warning, from *conn) {
	if !m.journal.sharedWarning && m.config.Recorder.Folder() != "" {
		m.journal.sharedWarning = true
		m.broadcast(message{Warning: &w}, from)
	}
}

// recordVerdict returns a channel that is closed once the journal has the verdict. It adds the
// journal's folder to the report, so it must be called before the report is printed or relayed.
func (m *Monitor) recordVerdict(v *verdict, followUp bool) <-chan struct{} {
	close(m.journal.nextVerdict)
	m.journal.nextVerdict = make(chan struct{})
	if followUp {
		return m.config.Recorder.RecordFollowUp(v.ID.Reporter, v.Report)
	}
	if folder := m.config.Recorder.Folder(); v.ID.Reporter == m.rank && folder != "" {
		v.Report.Journal, v.Report.Inspect = folder, reportCommand(folder)
	}
	return m.config.Recorder.RecordVerdict(v.ID.Reporter, v.Report, m.verdicts.ending)
}

// awaitJournal returns a channel that is closed once a verdict has been written, or its time is up. The verdict takes
// effect only then, since an application may exit on its first error. If the job keeps running it can have many
// verdicts, so only the first gets the full time. A later verdict never overtakes an earlier one, so the application's
// first error is that of the first verdict.
func (m *Monitor) awaitJournal(written <-chan struct{}) <-chan struct{} {
	earlier, timeout := m.journal.lastWait, deliveryTimeout
	if m.verdicts.ending || earlier == nil {
		timeout = min(max(time.Duration(m.ranks)*journalTimePerRank, minJournalTime), maxJournalTime)
	}
	done := make(chan struct{})
	m.journal.lastWait = done
	m.spawn(func() {
		defer close(done)
		select {
		case <-written:
		case <-time.After(timeout):
		case <-m.ctx.Done(): // Runtime.Close has already waited for the journal.
		}
		if earlier != nil {
			<-earlier
		}
	})
	return done
}

// NoteJournalError says why this rank's journal cannot be written. The lowest rank that seems healthy
// prints the reason, once for the whole job.
func (m *Monitor) NoteJournalError(err error) {
	m.call(func() {
		to := 0
		for to < m.rank && (m.verdicts.lost[to] || m.probes[to] != nil && m.probes[to].silence(m.now) >= m.pingInterval()) {
			to++
		}
		m.sendTo(to, message{JournalError: fmt.Sprintf("on rank %d: %v", m.rank, err)})
	})
}

func (m *Monitor) onJournalError(why string) {
	if !m.journal.printedError {
		m.journal.printedError = true
		m.printf("sluice: warning: the flight recorder has stopped %s; the job goes on, and -wd:journal DIR would record elsewhere\n", why)
	}
}
