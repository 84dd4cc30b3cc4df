package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	goruntime "runtime"
	"slices"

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
	ranks, err := numbered(folder, RankPrefix)
	if err != nil {
		return nil, err
	}
	accounts, damaged, errs := make([]Account, len(ranks)), make([]bool, len(ranks)), make([]error, len(ranks))
	var group errgroup.Group
	// They spend half their time waiting for the disk.
	group.SetLimit(min(2*goruntime.GOMAXPROCS(0), 16))
	for i, rank := range ranks {
		group.Go(func() error {
			damaged[i], errs[i] = readRank(&accounts[i], rank, RankFolder(folder, rank))
			return nil
		})
	}
	_ = group.Wait()

	r := &Recording{Folder: folder, Unread: map[int]error{}}
	if whole := slices.Index(errs, nil); whole >= 0 {
		r.Identity, r.Ranks = accounts[whole].Identity, accounts[whole].Identity.Ranks
	}
	for i, a := range accounts {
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
			if r.Accounts = append(r.Accounts, a); damaged[i] {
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
