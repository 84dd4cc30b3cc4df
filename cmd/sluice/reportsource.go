package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice/sluice/internal/history"
	"github.com/sluice/sluice/internal/journal"
	"github.com/sluice/sluice/internal/journalfile"
)

// A foundJob is the job that "sluice report" shows.
type foundJob struct {
	recording *journal.Recording
	// isFiled is set if the recording is the history's.
	isFiled bool
	// others are the jobs in the history, and unread what went wrong in reading those.
	others []history.Entry
	unread error
}

func isEmpty(r *journal.Recording) bool { return len(r.Accounts) == 0 && r.Verdict == nil }

// findJob reads the journals that a path leads to. If there are none, it takes the path's last
// element for a job's ID or folder, and looks in the history and then in the working directory.
func findJob(path string, store history.Store) (job foundJob, _ error) {
	r, err := readJournals(path)
	if err == nil && !isEmpty(r) {
		job.recording = r
		job.others, job.unread = store.List()
		return job, nil
	}
	if err == nil {
		// A purge of old files may leave their folders.
		path = r.Folder
	}
	id := strings.TrimPrefix(filepath.Base(path), journalfile.JobPrefix)
	var filed *history.Filed
	filed, job.others, job.unread = store.Load(id)
	if filed != nil {
		job.recording, job.isFiled = filed.Recording, true
		fmt.Fprintf(os.Stderr, "sluice: this is job %s as the history has it\n", id)
		if filed.Trimmed {
			fmt.Fprintln(os.Stderr, "sluice: it was too large to keep whole, so it lacks past operations and samples, and may lack ranks")
		}
		return job, nil
	}
	if errors.Is(err, fs.ErrNotExist) && path == id {
		if here, unfound := readJournals(journalfile.JobPrefix + id); unfound == nil {
			r, err = here, nil
		}
	}
	if err != nil {
		warn(job.unread)
		return job, fmt.Errorf("%w, or a job that sluice history lists", err)
	}
	job.recording = r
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

// file adds the job to the history, and returns all that has gone wrong with that.
func (job foundJob) file(store history.Store) error {
	if job.isFiled || !isUsable(job.unread) {
		return job.unread
	}
	return errors.Join(job.unread, store.File(job.recording))
}
