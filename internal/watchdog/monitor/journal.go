package monitor

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/watchdog"
)

const (
	// recordTime is how long a warning waits for the journal, so that a job which is
	// killed as soon as it has warned has left one. A verdict ends that wait.
	recordTime = 3 * time.Second
	// A verdict waits for the journal for journalTimePerRank times the job's size, within these
	// limits. All ranks create their journals in one folder, which takes them one at a time.
	journalTimePerRank             = 100 * time.Millisecond
	minJournalTime, maxJournalTime = time.Second, rendezvous.JournalTime
	// silentTime is when a rank's silence becomes worth recording.
	silentTime = 2 * tickInterval
)

// An alarm tells the ranks that have found nothing to begin their journals. Each passes
// on only the first that it hears, so a job's alarms cost one message a line each way.
type alarm struct {
	Finder  int
	Finding snapshot.Finding
}

type recording struct {
	alarmed, excused bool
	// hush is closed by the next verdict.
	hush chan struct{}
	// awaited is what awaitJournal returned for the latest verdict, or nil.
	awaited <-chan struct{}
}

// record gives the recorder what a look has shown.
func (m *Monitor) record(s snapshot.Snapshot) {
	var silent []snapshot.Silence
	for rank, p := range m.probes {
		if silence := m.resultOf(p).Silence; silence >= silentTime && !m.court.condemned[rank] {
			contact := &m.config.Contacts[rank]
			seen := watchdog.Suspect{Rank: rank, Host: contact.Host, SlurmNode: contact.SlurmNode, PID: contact.PID}
			if p.state != nil {
				seen.State, seen.StateAgeSeconds = p.state, (m.now - p.heard).Seconds()
			}
			silent = append(silent, snapshot.Silence{Suspect: seen, For: silence})
		}
	}
	s.Still, s.Idle = m.still(), m.idle()
	m.config.Recorder.Observe(s, m.detector.Still(m.now), silent)
}

// still is how long the rank has waited for the application. One that may be waiting for
// a link or for its lock has not.
func (m *Monitor) still() time.Duration {
	if m.lock.held > 0 || slices.ContainsFunc(m.detector.Doubted(), m.linkIsOpenCase) {
		return 0
	}
	return m.detector.Still(m.now)
}

// sayWarning records a warning, and then prints it with the command that shows the record.
func (m *Monitor) sayWarning(f snapshot.Finding, headline, details string) {
	recorder, hush := m.config.Recorder, m.recording.hush
	written := recorder.Warn(m.rank, f)
	m.spread(alarm{Finder: m.rank, Finding: f}, nil)
	m.voice.add(func() {
		select {
		case <-written:
		case <-hush:
		case <-m.ctx.Done():
		case <-time.After(recordTime):
		}
		if folder := recorder.Folder(); folder != "" {
			headline += "; for the evidence, run: " + reportCommand(folder)
		}
		_, _ = io.WriteString(m.config.Stderr, "sluice: warning: "+headline+"\n"+details)
	})
}

func reportCommand(folder string) string { return format.CommandLine("sluice", "report", folder) }

func (m *Monitor) onAlarm(a alarm, from *line) {
	if !m.recording.alarmed && m.inJob(a.Finding.Culprits) {
		m.config.Recorder.Warn(a.Finder, a.Finding)
		m.spread(a, from)
	}
}

func (m *Monitor) spread(a alarm, from *line) {
	if m.recording.alarmed || m.config.Recorder.Folder() == "" {
		return
	}
	m.recording.alarmed = true
	for l := range m.lines {
		if l != from {
			l.send(message{Alarm: &a})
		}
	}
}

// recordVerdict returns a channel that is closed once the journal has it. It comes
// before the report is printed or passed on.
func (m *Monitor) recordVerdict(v *verdict, aftermath bool) <-chan struct{} {
	close(m.recording.hush)
	if m.recording.hush = make(chan struct{}); aftermath {
		return m.config.Recorder.Mention(v.ID.Reporter, v.Report)
	}
	if folder := m.config.Recorder.Folder(); v.ID.Reporter == m.rank && folder != "" {
		v.Report.Journal, v.Report.Inspect = folder, reportCommand(folder)
	}
	return m.config.Recorder.Rule(v.ID.Reporter, v.Report, m.court.ending)
}

// awaitJournal returns a channel that is closed once a verdict has been written, or the disk has
// had its time. The verdict takes effect only then, since an application may exit on its first
// error. Verdicts can recur in a job that goes on, so there only the first gets the full time.
// A later one does not overtake it, or the application's first error would be that one's.
func (m *Monitor) awaitJournal(written <-chan struct{}) <-chan struct{} {
	earlier, limit := m.recording.awaited, speechTime
	if m.court.ending || earlier == nil {
		limit = min(max(time.Duration(m.ranks)*journalTimePerRank, minJournalTime), maxJournalTime)
	}
	over := make(chan struct{})
	m.recording.awaited = over
	m.spawn(func() {
		defer close(over)
		select {
		case <-written:
		case <-time.After(limit):
		case <-m.ctx.Done(): // Close has had its own wait for the journal.
		}
		if earlier != nil {
			<-earlier
		}
	})
	return over
}

// Unrecorded says why this rank's journal cannot be written. The lowest rank that seems
// well prints that, once for the job.
func (m *Monitor) Unrecorded(err error) {
	told := make(chan struct{})
	m.post(func() {
		defer close(told)
		why := fmt.Sprintf("on rank %d: %v", m.rank, err)
		for rank := range m.rank {
			if p := m.probes[rank]; !m.court.condemned[rank] && (p == nil || m.resultOf(p).Silence < m.pingInterval()) {
				m.probe(rank).line.send(message{Unrecorded: why})
				return
			}
		}
		m.onUnrecorded(why)
	})
	select {
	case <-told:
	case <-m.ctx.Done():
	}
}

func (m *Monitor) onUnrecorded(why string) {
	if !m.recording.excused {
		m.recording.excused = true
		m.say("sluice: warning: the flight recorder has stopped %s; the job goes on, and -wd:journal DIR would record elsewhere\n", why)
	}
}
