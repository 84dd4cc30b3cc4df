package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/watchdog"
)

// A Recording is what a job's folder holds.
type Recording struct {
	Job
	Folder string
	// Identity is that of the lowest rank with a journal, a readable one if any is, or zero.
	Identity Identity
	// Unread says, by rank, why a journal that is there gave no account.
	Unread map[int]error
	// Damaged holds the ranks whose accounts lack some of their records.
	Damaged []int
	// UnreadVerdict says why a report.json that is there gave no verdict.
	UnreadVerdict error
}

// maxRanks is far above any job's size, and keeps a damaged one from filling the memory.
const maxRanks = 1 << 20

// Read merges the journals in a job's folder, and changes none of them.
func Read(folder string) (*Recording, error) {
	ranks, err := numberedEntries(folder, RankPrefix)
	if err != nil {
		return nil, err
	}
	records, damaged, errs := make([]RankRecord, len(ranks)), make([]bool, len(ranks)), make([]error, len(ranks))
	var group errgroup.Group
	// They spend half their time waiting for the disk.
	group.SetLimit(min(2*goruntime.GOMAXPROCS(0), 16))
	for i, rank := range ranks {
		group.Go(func() error {
			damaged[i], errs[i] = readRank(&records[i], rank, RankFolder(folder, rank))
			return nil
		})
	}
	_ = group.Wait()

	r := &Recording{Folder: folder, Unread: map[int]error{}}
	if whole := slices.Index(errs, nil); whole >= 0 {
		r.Identity, r.Ranks = records[whole].Identity, records[whole].Identity.Ranks
	}
	for i, a := range records {
		if r.Identity.Job == "" {
			r.Identity, r.Ranks = a.Identity, a.Identity.Ranks
		}
		if _, unknown := errors.AsType[formatError](errs[i]); unknown {
			return nil, fmt.Errorf("%s: %w", RankFolder(folder, ranks[i]), errs[i])
		}
		switch {
		case errs[i] != nil:
			r.Unread[ranks[i]] = errs[i]
		case a.Identity.Job != r.Identity.Job || a.Identity.Ranks != r.Ranks:
			r.Unread[ranks[i]] = fmt.Errorf("it is from another job, %s", a.Identity.Job)
		default:
			if r.RankRecords = append(r.RankRecords, a); damaged[i] {
				r.Damaged = append(r.Damaged, ranks[i])
			}
		}
	}
	r.Verdict, r.UnreadVerdict = readVerdict(folder)
	if r.Verdict != nil && r.Ranks == 0 {
		r.Ranks = r.Verdict.Report.Ranks
	}
	return r, nil
}

// readVerdict returns nil and no error if the folder has no report.json.
func readVerdict(folder string) (*Verdict, error) {
	report := new(watchdog.Report)
	err := format.ReadJSON(filepath.Join(folder, ReportFile), report)
	_, unreadable := errors.AsType[*fs.PathError](err)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case unreadable:
		return nil, err
	case err != nil || len(report.Culprits) == 0 || report.Ranks > maxRanks:
		return nil, errors.New("it is damaged")
	}
	return &Verdict{Report: report}, nil
}

// Find returns the jobs' folders that a path leads to, the latest job first: those
// in it, or else the path itself.
func Find(path string) ([]string, error) {
	const advice = "name the " + JobPrefix + "JOB folder from the watchdog's warning, or the one given to -wd:journal"
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, advice)
	}
	var folders []string
	times := map[string]time.Time{}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), JobPrefix) {
			continue
		}
		folder := filepath.Join(path, entry.Name())
		if at, isJob := jobStart(folder); isJob {
			folders, times[folder] = append(folders, folder), at
		}
	}
	if len(folders) == 0 {
		if _, isJob := jobStart(path); isJob {
			return []string{path}, nil
		}
		return nil, fmt.Errorf("%s holds no journal; %s", path, advice)
	}
	slices.SortFunc(folders, func(a, b string) int { return times[b].Compare(times[a]) })
	return folders, nil
}

// began says when a folder's job began. Copying a folder changes its files' times, so
// those are only the last resort.
func jobStart(folder string) (at time.Time, isJob bool) {
	ranks, _ := numberedEntries(folder, RankPrefix)
	for _, rank := range ranks {
		about, err := readAbout(RankFolder(folder, rank))
		if err == nil {
			return about.Began, true
		}
		_, isLater := errors.AsType[formatError](err)
		isJob = isJob || isLater
	}
	// Otherwise only its name tells it from a folder with an application's own rank-0.
	if absolute, _ := filepath.Abs(folder); !isJob && !strings.HasPrefix(filepath.Base(absolute), JobPrefix) {
		return at, false
	}
	// A job whose ranks -wd:diagnose left out has only its report.
	_, noReport := os.Stat(filepath.Join(folder, ReportFile))
	info, err := os.Stat(folder)
	if err != nil || len(ranks) == 0 && noReport != nil {
		return at, false
	}
	return info.ModTime(), true
}

// numbered returns in order the numbers that follow a prefix in the names in a folder.
func numberedEntries(folder, prefix string) ([]int, error) {
	entries, err := os.ReadDir(folder)
	numbers := map[int]bool{}
	for _, entry := range entries {
		digits, prefixed := strings.CutPrefix(entry.Name(), prefix)
		if n, err := strconv.ParseUint(digits, 10, 31); prefixed && err == nil {
			numbers[int(n)] = true
		}
	}
	return slices.Sorted(maps.Keys(numbers)), err
}
