package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/history"
	"github.com/sluice/sluice/internal/journal"
	"github.com/sluice/sluice/internal/journalfile"
	"github.com/sluice/sluice/internal/report"
)

// A foundJob is the job that "sluice report" shows.
type foundJob struct {
	recording *journal.Recording
	// isFiled is set if the recording is the history's.
	isFiled bool
	// others returns the jobs in the history, which it reads only once.
	others func() ([]history.Entry, error)
}

func isEmpty(r *journal.Recording) bool { return len(r.Accounts) == 0 && r.Verdict == nil }

// findJob reads the journals that a path leads to, or those of the job with that ID in the working
// directory. If there are none, it looks in the history for the job that the path's last element names.
func findJob(path string, store history.Store) (foundJob, error) {
	r, err := readJournals(path)
	if errors.Is(err, fs.ErrNotExist) && path == filepath.Base(path) {
		if here, unfound := readJournals(journalfile.JobPrefix + path); unfound == nil {
			r, err = here, nil
		}
	}
	if err == nil && !isEmpty(r) {
		return foundJob{recording: r, others: sync.OnceValues(store.List)}, nil
	}
	if err == nil {
		// A purge of old files may leave their folders.
		path = r.Folder
	}
	id := strings.TrimPrefix(filepath.Base(path), journalfile.JobPrefix)
	filed, others, unread := store.Load(id)
	job := foundJob{recording: r, others: func() ([]history.Entry, error) { return others, unread }}
	switch {
	case filed != nil:
		job.recording, job.isFiled = filed.Recording, true
		fmt.Fprintf(os.Stderr, "sluice: this is job %s as the history has it\n", id)
		if filed.Trimmed {
			fmt.Fprintln(os.Stderr, "sluice: it was too large to keep whole, so it lacks past operations and samples, and may lack ranks")
		}
	case err != nil:
		warn(unread)
		return foundJob{}, fmt.Errorf("%w, or a job that sluice history lists", err)
	}
	return job, nil
}

func readJournals(path string) (*journal.Recording, error) {
	folders, err := journal.Find(path)
	if err != nil {
		return nil, err
	}
	if len(folders) > 1 {
		fmt.Fprintf(os.Stderr, "sluice: %s holds %d jobs; this is the latest, %s\n", path, len(folders), folders[0])
	}
	return journal.Read(folders[0])
}

// repeatedHosts returns the hosts that this job blames and earlier ones did too, unless the deadline comes first.
func (job foundJob) repeatedHosts(deadline <-chan time.Time) (_ []report.RepeatedHost, inTime bool) {
	listed := make(chan []history.Entry, 1)
	go func() {
		others, _ := job.others() // file reports the error.
		listed <- others
	}()
	select {
	case others := <-listed:
		return history.EntryOf(job.recording).Before(others), true
	case <-deadline:
		return nil, false
	}
}

// file adds the job to the history, and returns all that has gone wrong with that.
func (job foundJob) file(store history.Store) error {
	_, unread := job.others()
	if job.isFiled || !isUsable(unread) {
		return unread
	}
	return errors.Join(unread, store.File(job.recording))
}
