package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/cli/history"
	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/internal/observe/journal"
)

// fileVerdicts files the jobs that had a verdict under "sluice run", and returns the lines to print.
func fileVerdicts(store history.Store, verdicts []rendezvous.Evidence) (lines []string) {
	jobs, unread := store.List()
	if !isUsable(unread) {
		return []string{warningOf(unread)}
	}
	troubles := []error{unread}
	for _, verdict := range verdicts {
		var told journal.Announcement
		if json.Unmarshal(verdict.Body, &told) != nil || told.Report == nil || len(told.Report.Culprits) == 0 {
			troubles = append(troubles, fmt.Errorf("cannot file the verdict of job %s; build the program and sluice from one release", verdict.Job))
			continue
		}
		r, late := recordingOf(told, store)
		entry := history.EntryOf(r)
		for _, host := range culpritsBefore(entry, jobs, store) {
			lines = append(lines, host.String())
		}
		// A program that is a script may run several jobs.
		if !slices.ContainsFunc(jobs, func(e history.Entry) bool { return e.Job == entry.Job }) {
			jobs = append(jobs, entry)
		}
		unfiled := store.File(r)
		troubles = append(troubles, cmp.Or(unfiled, late))
		if unfiled != nil {
			break
		}
		// The command that the watchdog has named would look in the default store.
		if store.Folder != "" && r.Folder != "" && len(r.RankRecords) == 0 && late == nil {
			lines = append(lines, "the job left no journal; to see its verdict again, run: "+commandFor(store, "report", entry.Job))
		}
	}
	if err := errors.Join(troubles...); err != nil {
		lines = append(lines, warningOf(err))
	}
	return lines
}

// journalWait is how long "sluice run" waits to read a job's journals, beside a little for each rank.
var journalWait = 3 * time.Second

// recordingOf returns a job's journals. Where there are none, or their disk hangs, it has the
// verdict alone. The error says that the disk hangs.
func recordingOf(told journal.Announcement, store history.Store) (r *journal.Recording, late error) {
	folder := told.Report.Journal
	r = &journal.Recording{Folder: folder}
	if folder != "" {
		read := make(chan *journal.Recording, 1)
		go func() {
			journals, _ := journal.Read(folder) // The ranks have warned of a disk that fails.
			read <- journals
		}()
		patience := journalWait + time.Duration(told.Identity.Ranks)*10*time.Millisecond
		select {
		case journals := <-read:
			r = cmp.Or(journals, r)
		case <-time.After(patience):
			late = fmt.Errorf("the history has only the verdict, since the journals were not read in %.0fs; %s adds them", patience.Seconds(), commandFor(store, "report", folder))
		}
	}
	if len(r.RankRecords) == 0 {
		r.Identity, r.Ranks = told.Identity, told.Identity.Ranks
	}
	r.Verdict = cmp.Or(r.Verdict, &journal.Verdict{Report: told.Report})
	return r, late
}
