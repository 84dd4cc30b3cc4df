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

// A Recording is the content of a job's folder.
type Recording struct {
	Job
	Folder string
	// Identity comes from the lowest rank with a readable journal, else from the lowest with a readable about.json. If
	// there is neither, it is zero.
	Identity Identity
	// Unread says, for each rank whose journal exists but could not be read, what is wrong with it.
	Unread map[int]error
	// Damaged lists the ranks whose journals could be read only in part.
	Damaged []int
	// UnreadVerdict says what is wrong with report.json, if it exists but could not be read.
	UnreadVerdict error
}

// maxRanks is far above any job's size. It keeps a damaged count of ranks from filling the memory.
const maxRanks = 1 << 20

// Read merges the journals in a job's folder, and changes none of them.
func Read(folder string) (*Recording, error) {
	ranks, err := numberedEntries(folder, RankPrefix)
	if err != nil {
		return nil, err
	}
	records, damaged, errs := make([]RankRecord, len(ranks)), make([]bool, len(ranks)), make([]error, len(ranks))
	var group errgroup.Group
	// The readers spend half their time waiting for the disk, so run two for each core.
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
			r.RankRecords = append(r.RankRecords, a)
			if damaged[i] {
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

// Find returns the job folders inside path, with the latest job first. If there are none, it returns path itself,
// provided that path is a job's folder.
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
			folders = append(folders, folder)
			times[folder] = at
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

// jobStart reports whether a folder is a job's, and when that job began. Copying a folder changes its modification
// time, so that time is only the last resort.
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
	// With no readable about.json, only the name distinguishes a job's folder from one with an application's own
	// rank-0.
	if absolute, _ := filepath.Abs(folder); !isJob && !strings.HasPrefix(filepath.Base(absolute), JobPrefix) {
		return at, false
	}
	// A job has only its report.json if -wd:diagnose left out its ranks.
	_, noReport := os.Stat(filepath.Join(folder, ReportFile))
	info, err := os.Stat(folder)
	if err != nil || len(ranks) == 0 && noReport != nil {
		return at, false
	}
	return info.ModTime(), true
}

// numberedEntries returns, in order, each number N for which the folder has an entry named prefix+N.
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
