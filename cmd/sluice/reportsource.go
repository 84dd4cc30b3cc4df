package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/cli/history"
	"github.com/sluice/sluice/internal/cli/report"
	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/watchdog"
)

// A foundJob is the job that "sluice report" shows.
type foundJob struct {
	recording *journal.Recording
	store     history.Store
	// fromHistory is set if the recording came from the history store and not from the job's folder.
	fromHistory bool
	// lookUp loads the job from the history store. Only the first call reads the store.
	lookUp func() historyAnswer
}

type historyAnswer struct {
	filed *history.StoredJob
	jobs  []history.Entry
	err   error
}

func lookUpOnce(store history.Store, id string) func() historyAnswer {
	return sync.OnceValue(func() historyAnswer {
		filed, jobs, err := store.Load(id)
		return historyAnswer{filed, jobs, err}
	})
}

func isEmpty(r *journal.Recording) bool { return len(r.RankRecords) == 0 && r.Verdict == nil }

// lastElement returns the last element of a path. For "." or "..", it returns the folder's real name.
func lastElement(path string) string {
	absolute, _ := filepath.Abs(path) // It fails only if the working directory has gone.
	return filepath.Base(cmp.Or(absolute, path))
}

// findJob reads the journals at path. Instead of a path, the user may give the ID of a job whose folder is in the
// working directory. If there are no journals, findJob loads from the history the job whose ID ends the path.
func findJob(path string, store history.Store) (foundJob, error) {
	if filepath.Base(path) == journal.ReportFile && strings.HasPrefix(lastElement(filepath.Dir(path)), journal.JobPrefix) {
		path = filepath.Dir(path)
	}
	r, err := readJournals(path)
	if errors.Is(err, fs.ErrNotExist) && path == filepath.Base(path) {
		if here, hereErr := readJournals(journal.JobPrefix + path); hereErr == nil {
			r, err = here, nil
		}
	}
	if err == nil && !isEmpty(r) {
		return foundJob{recording: r, store: store, lookUp: lookUpOnce(store, history.JobOf(r))}, nil
	}
	if err == nil {
		// The folder exists but has no journals. A purge of old files can leave it so.
		path = r.Folder
	}
	id := strings.TrimPrefix(lastElement(path), journal.JobPrefix)
	job := foundJob{recording: r, store: store, lookUp: lookUpOnce(store, id)}
	switch found := job.lookUp(); {
	case found.filed != nil:
		job.recording, job.fromHistory = found.filed.Recording, true
		if r != nil {
			job.recording.UnreadVerdict = r.UnreadVerdict
		}
		fmt.Fprintf(os.Stderr, "sluice: this is job %s as the history has it\n", id)
		noteTrimming(found.filed)
	case err != nil:
		warn(found.err)
		return foundJob{}, fmt.Errorf("%w, or a job that %s lists", err, commandFor(store, "history"))
	}
	return job, nil
}

func noteTrimming(filed *history.StoredJob) {
	if filed.Trimmed {
		fmt.Fprintln(os.Stderr, "sluice: the job was too large for the history to keep whole, so that copy lacks past operations and samples, and may lack ranks")
	}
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

// awaitHistory starts to read the history store, and reports whether that finished within the timeout. The methods
// below block until that read has finished.
func (job foundJob) awaitHistory(timeout time.Duration) bool {
	answered := make(chan historyAnswer, 1)
	go func() { answered <- job.lookUp() }()
	select {
	case <-answered:
		return true
	case <-time.After(timeout):
		return false
	}
}

// addMissingRanks takes from the history the journals that the job's folder lacks.
func (job foundJob) addMissingRanks() {
	filed := job.lookUp().filed
	if filed == nil {
		return
	}
	added := filed.Complete(job.recording)
	if len(added) > 0 {
		fmt.Fprintf(os.Stderr, "sluice: the folder has no readable journal of %s, so the history's copy is shown\n", watchdog.NameRanks(added))
		noteTrimming(filed)
	}
}

func (job foundJob) repeatedHosts() []report.RepeatedHost {
	return culpritsBefore(history.EntryOf(job.recording), job.lookUp().jobs, job.store)
}

// printLateAnswer prints what the report would have included if the history store had been read in time.
func (job foundJob) printLateAnswer() {
	var added []int
	if filed := job.lookUp().filed; filed != nil {
		added = filed.Complete(job.recording)
	}
	if len(added) > 0 {
		fmt.Fprintf(os.Stderr, "sluice: the history has %s, but answered too late for this report; run the command again\n", watchdog.NameRanks(added))
	}
	for _, host := range job.repeatedHosts() {
		fmt.Fprintln(os.Stderr, "sluice:", host)
	}
}

// addToHistory adds the job to the history store. It returns the errors from both reading and writing the store.
func (job foundJob) addToHistory() error {
	err := job.lookUp().err
	if job.fromHistory || !isUsable(err) {
		return err
	}
	return errors.Join(err, job.store.Add(job.recording))
}
