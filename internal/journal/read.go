package journal

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/account"
	"github.com/sluice/sluice/internal/jsonfile"
	"github.com/sluice/sluice/watchdog"
)

// A Recording is what a job's folder holds.
type Recording struct {
	account.Job
	Folder string
	// Identity is that of the lowest rank with a journal, a readable one if any is, or zero.
	Identity account.Identity
	// Unread says, by rank, why a journal that is there gave no account.
	Unread map[int]error
	// Damaged holds the ranks whose accounts lack their latest records.
	Damaged []int
}

// maxRanks is far above any job's size, and keeps a damaged one from filling the memory.
const maxRanks = 1 << 20

var errUnwritten = errors.New("it ends before its first record")

// Read merges the journals in a job's folder, and changes none of them.
func Read(folder string) (*Recording, error) {
	ranks, err := numbered(folder, rankPrefix)
	if err != nil {
		return nil, err
	}
	accounts, damaged, errs := make([]account.Account, len(ranks)), make([]bool, len(ranks)), make([]error, len(ranks))
	var readers errgroup.Group
	// They spend half their time waiting for the disk.
	readers.SetLimit(min(2*goruntime.GOMAXPROCS(0), 16))
	for i, rank := range ranks {
		readers.Go(func() error {
			damaged[i], errs[i] = readRank(&accounts[i], rank, rankFolder(folder, rank))
			return nil
		})
	}
	_ = readers.Wait()

	r := &Recording{Folder: folder, Unread: map[int]error{}}
	if whole := slices.Index(errs, nil); whole >= 0 {
		r.Identity, r.Ranks = accounts[whole].Identity, accounts[whole].Identity.Ranks
	}
	for i, a := range accounts {
		if r.Identity.Job == "" {
			r.Identity, r.Ranks = a.Identity, a.Identity.Ranks
		}
		if _, unknown := errors.AsType[formatError](errs[i]); unknown {
			return nil, fmt.Errorf("%s: %w", rankFolder(folder, ranks[i]), errs[i])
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
	if report := new(watchdog.Report); jsonfile.Read(filepath.Join(folder, reportFile), report) == nil && len(report.Culprits) > 0 && report.Ranks <= maxRanks {
		if r.Verdict = (&account.Verdict{Report: report}); r.Ranks == 0 {
			r.Ranks = report.Ranks
		}
	}
	return r, nil
}

type formatError int

func (e formatError) Error() string {
	return fmt.Sprintf("the journal has format %d, and this sluice reads formats up to %d; use a later release", int(e), Format)
}

func readAbout(folder string) (about, error) {
	var (
		a       about
		version struct{ Format int }
	)
	path := filepath.Join(folder, aboutFile)
	switch err := jsonfile.Read(path, &version); {
	case errors.Is(err, fs.ErrNotExist):
		return a, errUnwritten
	case errors.Is(err, fs.ErrPermission):
		return a, err
	case err == nil && version.Format > Format:
		return a, formatError(version.Format)
	}
	if jsonfile.Read(path, &a) != nil || a.Format < 1 || a.Job == "" || a.Rank < 0 || a.Rank >= a.Ranks || a.Ranks > maxRanks {
		return about{}, errors.New("its " + aboutFile + " is damaged")
	}
	return a, nil
}

func readRank(a *account.Account, rank int, folder string) (damaged bool, _ error) {
	about, err := readAbout(folder)
	if err != nil {
		return false, err
	}
	if a.Identity = about.Identity; about.Rank != rank {
		return false, fmt.Errorf("it is rank %d's", about.Rank)
	}
	found, err := readRecords(folder)
	if err != nil {
		return false, err
	}
	return found.Damaged, found.Records.decode(a)
}

// decode passes over keys that it does not know, which later releases may add.
func (found records) decode(a *account.Account) (err error) {
	if found[keyState] == nil {
		return errUnwritten
	}
	for _, key := range slices.Sorted(maps.Keys(found)) {
		switch value := found[key]; {
		case key == keyState:
			err = json.Unmarshal(value, &a.State)
		case key == keyVerdict:
			err = json.Unmarshal(value, &a.Verdict)
		case key == keyHistory:
			err = json.Unmarshal(value, &a.History)
		case key == keyLatest:
			err = json.Unmarshal(value, &a.Latest)
		case strings.HasPrefix(key, slowPrefix):
			var batch []account.Operation
			err = json.Unmarshal(value, &batch)
			a.Slow = append(a.Slow, batch...)
		}
		if err != nil {
			return fmt.Errorf("its record %q: %w", key, err)
		}
	}
	return nil
}
