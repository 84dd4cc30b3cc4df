package runtime

import (
	"cmp"
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/job/membership"
	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/internal/observe/logging"
	"github.com/sluice/sluice/internal/observe/recorder"
	"github.com/sluice/sluice/internal/observe/status"
	"github.com/sluice/sluice/internal/observe/telemetry"
	"github.com/sluice/sluice/watchdog"
)

// openLogs opens the rank's log. On rank 0 it also warns of settings that have no effect.
func (b *builder) openLogs(logger *slog.Logger, notice string) (err error) {
	levels, file := b.settings.Levels, b.settings.LogFile
	if !b.settings.Diagnoses(b.Rank()) {
		levels, file = levels.Quiet(), ""
	}
	if logger != nil && file == "" {
		b.logs = logging.Relay(b.Rank(), levels, logger, b.env.stderr)
	} else {
		b.logs, err = logging.Open(b.Rank(), levels, file, b.env.stderr)
	}
	if err != nil {
		return err
	}
	b.onFailure(b.logs.Close)
	logs, exit, host := b.logs, b.env.exit, b.host
	b.env.exit = func(status int) {
		logs.BeforeExit()
		if host != nil {
			host.BeforeExit()
		}
		exit(status)
	}
	if b.Rank() != 0 {
		return nil
	}
	log := b.logs.Logger(flags.LogRuntime)
	for _, text := range []string{b.job.Notice, notice} {
		if text != "" {
			log.Warn(text)
		}
	}
	if !b.settings.Ranks.HasAny(b.Size()) {
		log.Warn("-wd:diagnose names no rank of this job, so none keeps logs, traces or a journal", "ranks", b.Size())
	}
	return nil
}

// journalFolder returns "" if nothing is to be written. It does not touch the disk, since a disk might hang.
func (b *builder) journalFolder(job string) string {
	parent := b.settings.Journal
	if parent == flags.JournalOff || parent == "" && !b.env.ownsProcess {
		return ""
	}
	if !filepath.IsAbs(parent) {
		// Should the working directory be gone, the first write says so.
		here, _ := syscall.Getwd()
		parent = filepath.Join(here, parent)
	}
	return journal.Folder(parent, job)
}

// assembleRecorder makes the flight recorder, which calls the monitor only once it has started. It
// returns a function that sends the rank's first verdict to "sluice run", even if there is no journal.
func (b *builder) assembleRecorder(own membership.Contact, rankLedger *ledger.Ledger) (announce func(*watchdog.Report)) {
	rt, s, job := b.Runtime, b.settings, b.members.JobID()
	program, _ := os.Executable()
	identity := journal.Identity{
		Job: job, Rank: rt.Rank(), Ranks: rt.Size(), Host: own.Host, SlurmNode: own.SlurmNode, PID: own.PID,
		Program: filepath.Base(cmp.Or(b.hostProgram(), program, "unknown")), Flags: b.givenFlags, Began: time.Now(), Warn: s.Warn, Timeout: s.Timeout,
		Exact: s.Journal != "" && s.Journal != flags.JournalOff && s.Diagnoses(rt.Rank()),
	}
	rt.recorder = recorder.New(recorder.Config{
		Identity: identity, Folder: b.journalFolder(identity.Job), Filtered: !s.Diagnoses(rt.Rank()),
		Ledger: rankLedger, Pool: rt.pool,
		Failed: func(err error) { rt.monitor.NoteJournalError(err) },
	})
	var first sync.Once
	return func(report *watchdog.Report) {
		first.Do(func() {
			rt.job.SendEvidence(job, func() []byte {
				body, _ := json.Marshal(journal.Announcement{Identity: identity, Report: report}) // The watchdog has sent the report as JSON too.
				return body
			})
		})
	}
}

// hostProgram returns the name that a program in another language has given itself, or "".
func (b *builder) hostProgram() string {
	if b.host == nil {
		return ""
	}
	return b.host.Program
}

func (b *builder) startRecorder(rankLedger *ledger.Ledger) {
	b.recorder.Start()
	if !b.env.ownsProcess {
		return
	}
	var err error
	b.status, err = status.Serve(b.recorder.RankRecord, func() []snapshot.Link { return rankLedger.Snapshot().Links })
	if err != nil {
		b.logs.Logger(flags.LogRuntime).Info("sluice status cannot see this rank", "reason", err)
	}
}

func (rt *Runtime) closeRecorder() {
	rt.recorder.Close()
	if rt.status != nil {
		rt.status.Close()
	}
}

func (b *builder) startTelemetry(rankLedger *ledger.Ledger) {
	rt := b.Runtime
	rt.telemetry = telemetry.Start(telemetry.Config{
		Providers: b.providers, Job: rt.members.JobID(), Rank: rt.Rank(), Index: rt.members.LocalRank(), Traced: b.settings.Diagnoses(rt.Rank()),
		Ledger: rankLedger, Pool: rt.pool.Stats, Log: rt.logs.Logger(flags.LogRuntime), Program: b.hostProgram(),
	})
}
