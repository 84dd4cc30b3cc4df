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

// maxEvidenceBytes limits the compressed size of one job's evidence.
const maxEvidenceBytes = 4 << 20

// evidence is the stored form of a job's recording. Its JSON is part of the store's format.
type evidence struct {
	Folder      string               `json:"folder"`
	Identity    journal.Identity     `json:"identity"`
	Ranks       int                  `json:"ranks"`
	RankRecords []journal.RankRecord `json:"accounts,omitempty"`
	Verdict     *journal.Verdict     `json:"verdict,omitempty"`
	Unread      map[int]string       `json:"unread,omitempty"`
	Damaged     []int                `json:"damaged,omitempty"`
	Trimmed     bool                 `json:"trimmed,omitempty"`
}

// A record is a job as it is stored.
type record struct {
	Entry    Entry
	Evidence []byte // Gzip-compressed JSON.
}

func evidenceOf(r *journal.Recording) *evidence {
	e := &evidence{
		Folder: r.Folder, Identity: r.Identity, Ranks: r.Ranks, RankRecords: slices.Clone(r.RankRecords), Verdict: r.Verdict,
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
		Job:    journal.Job{Ranks: e.Ranks, RankRecords: e.RankRecords, Verdict: e.Verdict},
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

// toRecord diagnoses and compresses the evidence. If it is too large, toRecord first drops the ranks' past operations
// and samples, and then as many whole ranks as it must, the culprits last.
func (e *evidence) toRecord() (record, error) {
	entry := EntryOf(e.recording())
	zipped, err := e.encode()
	if err == nil && len(zipped) > maxEvidenceBytes {
		e.Trimmed = true
		for i := range e.RankRecords {
			e.RankRecords[i].Latest, e.RankRecords[i].Slow, e.RankRecords[i].History = nil, nil, nil
		}
		zipped, err = e.encode()
	}
	for err == nil && len(zipped) > maxEvidenceBytes {
		if len(e.RankRecords) == 0 {
			return record{}, fmt.Errorf("the report of job %s is too large for the history of jobs", entry.Job)
		}
		e.dropHalfOfRanks(entry.Culprits)
		zipped, err = e.encode()
	}
	return record{Entry: entry, Evidence: zipped}, err
}

func (e *evidence) dropHalfOfRanks(culprits []int) {
	slices.SortStableFunc(e.RankRecords, func(a, b journal.RankRecord) int {
		return compareBools(slices.Contains(culprits, b.Identity.Rank), slices.Contains(culprits, a.Identity.Rank))
	})
	e.RankRecords = e.RankRecords[:len(e.RankRecords)/2]
	slices.SortFunc(e.RankRecords, byRank)
}

func byRank(a, b journal.RankRecord) int { return a.Identity.Rank - b.Identity.Rank }

// compareBools orders false before true.
func compareBools(a, b bool) int {
	order := map[bool]int{true: 1}
	return order[a] - order[b]
}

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
	merged, err := kept.toRecord()
	if kept.Identity.Began.IsZero() {
		merged.Entry.Began = old.Entry.Began
	}
	return merged, err
}

// add keeps the more complete record of each rank. The journals may have been read while the job ran, from a partial
// copy of its folder, or from each host's own disk in turn.
func (e *evidence) add(other *evidence) {
	if e.Verdict == nil || other.Verdict != nil && journal.End(other.RankRecords) >= journal.End(e.RankRecords) {
		e.Verdict = other.Verdict
	}
	if len(e.RankRecords) == 0 && other.Identity.Job != "" {
		e.Identity = other.Identity
	}
	e.Folder = cmp.Or(e.Folder, other.Folder)
	e.Ranks = max(e.Ranks, other.Ranks)
	e.Trimmed = e.Trimmed || other.Trimmed

	records, damaged, unread := map[int]journal.RankRecord{}, map[int]bool{}, map[int]string{}
	for _, from := range []*evidence{other, e} {
		maps.Copy(unread, from.Unread)
		for _, a := range from.RankRecords {
			rank := a.Identity.Rank
			isDamaged := slices.Contains(from.Damaged, rank)
			previous, exists := records[rank]
			if !exists || cmp.Or(compareCompleteness(&a, &previous), compareBools(damaged[rank], isDamaged)) >= 0 {
				records[rank], damaged[rank] = a, isDamaged
			}
		}
	}
	e.RankRecords, e.Damaged, e.Unread = nil, nil, unread
	for _, rank := range slices.Sorted(maps.Keys(records)) {
		e.RankRecords = append(e.RankRecords, records[rank])
		delete(e.Unread, rank)
		if damaged[rank] {
			e.Damaged = append(e.Damaged, rank)
		}
	}
}

// compareCompleteness orders two records of one rank, with the more complete record last.
func compareCompleteness(a, b *journal.RankRecord) int {
	items := func(a *journal.RankRecord) int { return len(a.Latest) + len(a.Slow) + len(a.History) }
	return cmp.Or(compareBools(a.Verdict != nil, b.Verdict != nil), cmp.Compare(a.State.At, b.State.At),
		compareBools(a.State.Closed, b.State.Closed), items(a)-items(b))
}
