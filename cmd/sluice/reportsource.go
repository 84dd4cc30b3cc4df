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
	// isFiled is set if the recording is the history's.
	isFiled bool
	// lookUp reads the history only once.
	lookUp func() historyAnswer
}

// A historyAnswer is what [history.Store.Load] returned.
type historyAnswer struct {
	filed  *history.Filed
	jobs   []history.Entry
	unread error
}

func lookUpOnce(store history.Store, id string) func() historyAnswer {
	return sync.OnceValue(func() historyAnswer {
		filed, jobs, unread := store.Load(id)
		return historyAnswer{filed, jobs, unread}
	})
}

func isEmpty(r *journal.Recording) bool { return len(r.RankRecords) == 0 && r.Verdict == nil }

// lastElement also names the folder that "." or ".." stands for.
func lastElement(path string) string {
	absolute, _ := filepath.Abs(path) // It fails only if the working directory has gone.
	return filepath.Base(cmp.Or(absolute, path))
}

// findJob reads the journals that a path leads to, or those of the job with that ID in the working
// directory. If there are none, it looks in the history for the job that the path's last element names.
func findJob(path string, store history.Store) (foundJob, error) {
	if filepath.Base(path) == journal.ReportFile && strings.HasPrefix(lastElement(filepath.Dir(path)), journal.JobPrefix) {
		path = filepath.Dir(path)
	}
	r, err := readJournals(path)
	if errors.Is(err, fs.ErrNotExist) && path == filepath.Base(path) {
		if here, unfound := readJournals(journal.JobPrefix + path); unfound == nil {
			r, err = here, nil
		}
	}
	if err == nil && !isEmpty(r) {
		return foundJob{recording: r, store: store, lookUp: lookUpOnce(store, history.JobOf(r))}, nil
	}
	if err == nil {
		// A purge of old files may leave their folders.
		path = r.Folder
	}
	id := strings.TrimPrefix(lastElement(path), journal.JobPrefix)
	job := foundJob{recording: r, store: store, lookUp: lookUpOnce(store, id)}
	switch found := job.lookUp(); {
	case found.filed != nil:
		job.recording, job.isFiled = found.filed.Recording, true
		if r != nil {
			job.recording.UnreadVerdict = r.UnreadVerdict
		}
		fmt.Fprintf(os.Stderr, "sluice: this is job %s as the history has it\n", id)
		noteTrimming(found.filed)
	case err != nil:
		warn(found.unread)
		return foundJob{}, fmt.Errorf("%w, or a job that %s lists", err, commandFor(store, "history"))
	}
	return job, nil
}

func noteTrimming(filed *history.Filed) {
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

// awaitHistory reports whether the history has answered in time. The methods below wait for its answer.
func (job foundJob) awaitHistory(patience time.Duration) bool {
	answered := make(chan historyAnswer, 1)
	go func() { answered <- job.lookUp() }()
	select {
	case <-answered:
		return true
	case <-time.After(patience):
		return false
	}
}

// addMissingRanks takes from the history the ranks that the job's folder lacks.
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

// repeatedHosts returns the hosts that this job blames and earlier ones did too.
func (job foundJob) repeatedHosts() []report.RepeatedHost {
	return culpritsBefore(history.EntryOf(job.recording), job.lookUp().jobs, job.store)
}

// printLateAnswer says what the report would have had from the history.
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

// file adds the job to the history, and returns all that has gone wrong with that.
func (job foundJob) file() error {
	unread := job.lookUp().unread
	if job.isFiled || !isUsable(unread) {
		return unread
	}
	return errors.Join(unread, job.store.File(job.recording))
}
