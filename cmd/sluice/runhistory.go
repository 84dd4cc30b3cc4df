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

// storeVerdicts adds to the history the jobs that had a verdict under "sluice run", and returns the lines to print.
func storeVerdicts(store history.Store, verdicts []rendezvous.Evidence) (lines []string) {
	jobs, readErr := store.List()
	if !isUsable(readErr) {
		return []string{warningOf(readErr)}
	}
	errs := []error{readErr}
	for _, verdict := range verdicts {
		var announced journal.Announcement
		if json.Unmarshal(verdict.Body, &announced) != nil || announced.Report == nil || len(announced.Report.Culprits) == 0 {
			errs = append(errs, fmt.Errorf("cannot add the verdict of job %s to the history; build the program and sluice from one release", verdict.Job))
			continue
		}
		r, timeoutErr := recordingOf(announced, store)
		entry := history.EntryOf(r)
		for _, host := range culpritsBefore(entry, jobs, store) {
			lines = append(lines, host.String())
		}
		// The program may be a script that runs several jobs, and each is compared with the ones before it.
		if !slices.ContainsFunc(jobs, func(e history.Entry) bool { return e.Job == entry.Job }) {
			jobs = append(jobs, entry)
		}
		storeErr := store.Add(r)
		errs = append(errs, cmp.Or(storeErr, timeoutErr))
		if storeErr != nil {
			break
		}
		// The watchdog's report suggests "sluice report" too, but without the -store that this job needs.
		if store.Folder != "" && r.Folder != "" && len(r.RankRecords) == 0 && timeoutErr == nil {
			lines = append(lines, "the job left no journal; to see its verdict again, run: "+commandFor(store, "report", entry.Job))
		}
	}
	if err := errors.Join(errs...); err != nil {
		lines = append(lines, warningOf(err))
	}
	return lines
}

// journalWait is how long "sluice run" waits to read a job's journals. recordingOf adds a little for each rank.
var journalWait = 3 * time.Second

// recordingOf reads a job's journals. If there are none, or their disk hangs, the recording holds only the verdict. It
// returns an error only if the disk hangs.
func recordingOf(announced journal.Announcement, store history.Store) (r *journal.Recording, timeoutErr error) {
	folder := announced.Report.Journal
	r = &journal.Recording{Folder: folder}
	if folder != "" {
		read := make(chan *journal.Recording, 1)
		go func() {
			journals, _ := journal.Read(folder) // The ranks have already warned about a failing disk.
			read <- journals
		}()
		timeout := journalWait + time.Duration(announced.Identity.Ranks)*10*time.Millisecond
		select {
		case journals := <-read:
			r = cmp.Or(journals, r)
		case <-time.After(timeout):
			timeoutErr = fmt.Errorf("the history has only the verdict, since the journals were not read in %.0fs; %s adds them", timeout.Seconds(), commandFor(store, "report", folder))
		}
	}
	if len(r.RankRecords) == 0 {
		r.Identity, r.Ranks = announced.Identity, announced.Identity.Ranks
	}
	r.Verdict = cmp.Or(r.Verdict, &journal.Verdict{Report: announced.Report})
	return r, timeoutErr
}
