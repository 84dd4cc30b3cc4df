// Package history stores the jobs that the sluice command has seen, and finds the hosts, GPUs and links that are
// culprits in more than one job. To file a job is to add it to the store. docs/history.md is the manual.
//
//	history.go   the Store, which files and loads jobs
//	entry.go     the summary of a job, and which hardware its diagnosis blames
//	evidence.go  the data that a job's report needs, merged with what was filed before
//	helper.go    the helper process that opens the store
//	folder.go    the store's files, its lock and its size limit
//	segment.go   one Badger database within the store, and how to salvage a damaged one
//	listing.go   the output of "sluice history": the jobs, and their repeated culprits
//
// Badger maps its files into memory. A full disk therefore kills the process, and a hung disk blocks a thread that
// the garbage collector waits for. For that reason, only a helper process ever touches the store.
package history

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/observe/journal"
)

// DefaultPatience is how long the disk or the lock may make no progress before the command continues without the store.
// Only the command's tests change it.
var DefaultPatience = 8 * time.Second

// A Store is a user's history. The zero Store is the one in the user's state folder.
type Store struct {
	// Folder need not exist until a job is filed.
	Folder string

	// Tests set these to replace DefaultPatience and CapBytes.
	timeout  time.Duration
	capBytes int64
}

// Path returns the store's folder.
func (s Store) Path() (string, error) {
	if s.Folder != "" {
		return s.Folder, nil
	}
	// The XDG specification says to ignore a relative path.
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "sluice", "history"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("the history of jobs has no folder, since %w; set XDG_STATE_HOME or give -store DIR", err)
	}
	return filepath.Join(home, ".local", "state", "sluice", "history"), nil
}

// A DamageError names the segments that may have lost jobs. The results that come with it hold the jobs that are
// intact, and jobs can still be filed.
type DamageError struct{ Segments []string }

func (e *DamageError) Error() string {
	others := ""
	if len(e.Segments) > 1 {
		others = fmt.Sprintf(" (%d parts are)", len(e.Segments))
	}
	return fmt.Sprintf("a part of the history of jobs is damaged%s, so jobs may be missing; to forget all of that part's jobs and end this message, remove %s", others, e.Segments[0])
}

// List returns every job, oldest first.
func (s Store) List() ([]Entry, error) {
	found, err := s.read("")
	return found.Entries, err
}

// A StoredJob is a job as the store holds it.
type StoredJob struct {
	*journal.Recording
	// Trimmed is set if the job was too large to be kept whole.
	Trimmed bool
}

// Complete adds to r, a recording of the same job, the stored records of the ranks that r lacks. It returns those
// ranks.
func (f *StoredJob) Complete(r *journal.Recording) (added []int) {
	records := slices.Clone(r.RankRecords)
	for _, a := range f.RankRecords {
		rank := a.Identity.Rank
		if r.Of(rank) != nil {
			continue
		}
		records = append(records, a)
		added = append(added, rank)
		if slices.Contains(f.Damaged, rank) {
			r.Damaged = append(r.Damaged, rank)
		}
	}
	if len(added) == 0 {
		return nil
	}
	if len(r.RankRecords) == 0 || f.Identity.Rank < r.Identity.Rank {
		r.Identity = f.Identity
	}
	slices.SortFunc(records, byRank)
	slices.Sort(r.Damaged)
	r.RankRecords = records
	r.Ranks = max(r.Ranks, f.Ranks)
	r.Verdict = cmp.Or(r.Verdict, f.Verdict)
	return added
}

// Load returns one job, or nil if the store lacks it. It also returns the entries of all jobs, as List does.
func (s Store) Load(job string) (*StoredJob, []Entry, error) {
	found, err := s.read(job)
	if found.Evidence == nil {
		return nil, found.Entries, err
	}
	e, decodeErr := decodeEvidence(found.Evidence)
	if decodeErr != nil {
		return nil, nil, fmt.Errorf("the history's record of job %s: %w", job, decodeErr)
	}
	return &StoredJob{Recording: e.recording(), Trimmed: e.Trimmed}, found.Entries, err
}

func (s Store) read(job string) (found response, err error) {
	// Readers take no lock, and Badger exits if a writer removes the segment that it is opening, so retry after a
	// crash.
	const tries = 3
	for range tries {
		found, err = s.callHelper(request{Action: actionRead, Job: job})
		if _, crashed := errors.AsType[crashError](err); !crashed {
			break
		}
	}
	if err == nil && len(found.Damaged) > 0 {
		err = &DamageError{Segments: found.Damaged}
	}
	return found, err
}

// Add adds a job to the store, or merges it with the stored copy. It ignores a recording that is empty or has no job
// ID.
func (s Store) Add(r *journal.Recording) error {
	if JobOf(r) == "" || len(r.RankRecords) == 0 && r.Verdict == nil {
		return nil
	}
	stored, err := evidenceOf(r).toRecord()
	if err != nil {
		return err
	}
	_, err = s.callHelper(request{Action: actionFile, Record: stored})
	if _, crashed := errors.AsType[crashError](err); crashed {
		// The crashed helper's draft may hold the disk's last free blocks, so remove it now instead of at the next write.
		_, _ = s.callHelper(request{Action: actionCleanUp})
	}
	return err
}
