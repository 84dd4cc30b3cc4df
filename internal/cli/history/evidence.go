package history

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/sluice/sluice/internal/observe/journal"
)

// maxEvidenceBytes bounds one job's evidence, once it is compressed.
const maxEvidenceBytes = 4 << 20

// An evidence is a job's recording. Its JSON is part of the store's format.
type evidence struct {
	Folder   string            `json:"folder"`
	Identity journal.Identity  `json:"identity"`
	Ranks    int               `json:"ranks"`
	Accounts []journal.Account `json:"accounts,omitempty"`
	Verdict  *journal.Verdict  `json:"verdict,omitempty"`
	Unread   map[int]string    `json:"unread,omitempty"`
	Damaged  []int             `json:"damaged,omitempty"`
	Trimmed  bool              `json:"trimmed,omitempty"`
}

// A record is a job as it is stored.
type record struct {
	Entry Entry
	// Evidence is JSON in gzip.
	Evidence []byte
}

func evidenceOf(r *journal.Recording) *evidence {
	e := &evidence{
		Folder: r.Folder, Identity: r.Identity, Ranks: r.Ranks, Accounts: slices.Clone(r.Accounts), Verdict: r.Verdict,
		Unread: map[int]string{}, Damaged: r.Damaged,
	}
	if absolute, err := filepath.Abs(r.Folder); err == nil && r.Folder != "" {
		e.Folder = absolute
	}
	for rank, why := range r.Unread {
		e.Unread[rank] = why.Error()
	}
	return e
}

func (e *evidence) recording() *journal.Recording {
	r := &journal.Recording{
		Job:    journal.Job{Ranks: e.Ranks, Accounts: e.Accounts, Verdict: e.Verdict},
		Folder: e.Folder, Identity: e.Identity, Unread: map[int]error{}, Damaged: e.Damaged,
	}
	for rank, why := range e.Unread {
		r.Unread[rank] = errors.New(why)
	}
	return r
}

func (e *evidence) encode() ([]byte, error) {
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	err := errors.Join(json.NewEncoder(zipper).Encode(e), zipper.Close())
	return zipped.Bytes(), err
}

func decodeEvidence(zipped []byte) (*evidence, error) {
	text, err := gzip.NewReader(bytes.NewReader(zipped))
	if err != nil {
		return nil, err
	}
	e := new(evidence)
	return e, json.NewDecoder(text).Decode(e)
}

// seal makes the record. Evidence that is too large loses the ranks' past operations and
// samples, and then as many ranks as it must, the culprits last.
func (e *evidence) seal() (record, error) {
	entry := EntryOf(e.recording())
	zipped, err := e.encode()
	if err == nil && len(zipped) > maxEvidenceBytes {
		e.Trimmed = true
		for i := range e.Accounts {
			e.Accounts[i].Latest, e.Accounts[i].Slow, e.Accounts[i].History = nil, nil, nil
		}
		zipped, err = e.encode()
	}
	for err == nil && len(zipped) > maxEvidenceBytes {
		if len(e.Accounts) == 0 {
			return record{}, fmt.Errorf("the report of job %s is too large for the history of jobs", entry.Job)
		}
		e.halve(entry.Culprits)
		zipped, err = e.encode()
	}
	return record{Entry: entry, Evidence: zipped}, err
}

func (e *evidence) halve(culprits []int) {
	slices.SortStableFunc(e.Accounts, func(a, b journal.Account) int {
		return compareFlags(slices.Contains(culprits, b.Identity.Rank), slices.Contains(culprits, a.Identity.Rank))
	})
	e.Accounts = e.Accounts[:len(e.Accounts)/2]
	slices.SortFunc(e.Accounts, byRank)
}

func byRank(a, b journal.Account) int { return a.Identity.Rank - b.Identity.Rank }

// compareFlags puts false before true.
func compareFlags(a, b bool) int {
	order := map[bool]int{true: 1}
	return order[a] - order[b]
}

// merge returns a record that has all that two records of one job have.
func merge(old, fresh record) (record, error) {
	if bytes.Equal(old.Evidence, fresh.Evidence) {
		return old, nil
	}
	kept, errOld := decodeEvidence(old.Evidence)
	added, errFresh := decodeEvidence(fresh.Evidence)
	if err := errors.Join(errOld, errFresh); err != nil {
		return record{}, err
	}
	kept.add(added)
	merged, err := kept.seal()
	if kept.Identity.Began.IsZero() {
		merged.Entry.Began = old.Entry.Began
	}
	return merged, err
}

// add takes the fuller account of each rank. The journals may have been read while the job
// ran, from a partial copy of its folder, or from each host's own disk in turn.
func (e *evidence) add(other *evidence) {
	if e.Verdict == nil || other.Verdict != nil && journal.End(other.Accounts) >= journal.End(e.Accounts) {
		e.Verdict = other.Verdict
	}
	if len(e.Accounts) == 0 && other.Identity.Job != "" {
		e.Identity = other.Identity
	}
	e.Folder, e.Ranks, e.Trimmed = cmp.Or(e.Folder, other.Folder), max(e.Ranks, other.Ranks), e.Trimmed || other.Trimmed

	accounts, damaged, unread := map[int]journal.Account{}, map[int]bool{}, map[int]string{}
	for _, from := range []*evidence{other, e} {
		maps.Copy(unread, from.Unread)
		for _, a := range from.Accounts {
			rank := a.Identity.Rank
			isDamaged := slices.Contains(from.Damaged, rank)
			rival, contested := accounts[rank]
			if !contested || cmp.Or(compareFullness(&a, &rival), compareFlags(damaged[rank], isDamaged)) >= 0 {
				accounts[rank], damaged[rank] = a, isDamaged
			}
		}
	}
	e.Accounts, e.Damaged, e.Unread = nil, nil, unread
	for _, rank := range slices.Sorted(maps.Keys(accounts)) {
		e.Accounts = append(e.Accounts, accounts[rank])
		delete(e.Unread, rank)
		if damaged[rank] {
			e.Damaged = append(e.Damaged, rank)
		}
	}
}

// compareFullness orders two accounts of one rank.
func compareFullness(a, b *journal.Account) int {
	items := func(a *journal.Account) int { return len(a.Latest) + len(a.Slow) + len(a.History) }
	return cmp.Or(compareFlags(a.Verdict != nil, b.Verdict != nil), cmp.Compare(a.State.At, b.State.At),
		compareFlags(a.State.Closed, b.State.Closed), items(a)-items(b))
}
