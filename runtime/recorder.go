package runtime

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/internal/observe/recorder"
	"github.com/sluice/sluice/internal/observe/status"
	"github.com/sluice/sluice/internal/watchdog/monitor"
	"github.com/sluice/sluice/watchdog"
)

// Journal is -wd:journal: the folder in which the flight recorder writes from the start,
// or "off" to have it write nothing even on trouble.
func Journal(folder string) Option { return set(func(s *flags.Settings) { s.Journal = folder }) }

// jobID is the same on all ranks, and new for every run.
func (r roster) jobID() string { return fmt.Sprintf("%08x", r.cards[0].incarnation) }

// journalFolder returns "" if nothing is to be written. It touches no disk, which might hang.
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

// assembleRecorder needs the monitor and the engine only once it has started. It returns
// the function that tells "sluice run" of the rank's first verdict, which it does even without a journal.
func (b *builder) assembleRecorder(job string, own monitor.Contact, book *ledger.Ledger) (announce func(*watchdog.Report)) {
	rt, s := b.Runtime, b.settings
	program, _ := os.Executable()
	identity := journal.Identity{
		Job: job, Rank: rt.Rank(), Ranks: rt.Size(), Host: own.Host, SlurmNode: own.SlurmNode, PID: own.PID,
		Program: filepath.Base(cmp.Or(program, "unknown")), Flags: b.given, Began: time.Now(), Warn: s.Warn, Timeout: s.Timeout,
		Exact: s.Journal != "" && s.Journal != flags.JournalOff && s.Diagnoses(rt.Rank()),
	}
	rt.recorder = recorder.New(recorder.Config{
		Identity: identity, Folder: b.journalFolder(identity.Job), Filtered: !s.Diagnoses(rt.Rank()),
		Ledger: book, Pool: rt.pool,
		PathName: func(code uint8) string { return rt.engine.PathName(code) },
		Failed:   func(err error) { rt.monitor.Unrecorded(err) },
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

func (b *builder) startRecorder() {
	if b.recorder.Start(); !b.env.ownsProcess {
		return
	}
	var err error
	if b.status, err = status.Serve(b.recorder.RankRecord); err != nil {
		b.logs.Logger(flags.LogRuntime).Info("sluice status cannot see this rank", "reason", err)
	}
}

func (rt *Runtime) closeRecorder() {
	if rt.recorder.Close(); rt.status != nil {
		rt.status.Close()
	}
}
