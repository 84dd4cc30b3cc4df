package history

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"

	"github.com/sluice/sluice/internal/observe/journal"
)

// A key is one of these kinds, a slash, and a job's ID.
const (
	entryKind    = "entry"
	evidenceKind = "evidence"
)

// valueLogBytes is the largest value that Badger accepts. While Badger writes, its value log is a sparse file of twice
// that size.
const valueLogBytes = maxEvidenceBytes

// A segment is a Badger database that holds some of the jobs, and was closed cleanly. Its name holds its number and a
// checksum of its files, so that Badger is never given damaged files: it exits on some kinds of damage, and silently
// omits records on others.
type segment struct {
	path   string
	number int
	sum    uint32
}

// segmentName is the format of a segment's name. The padding makes the names sort by number.
const segmentName = namePrefix + "%010d-%08x"

func parseSegment(path string) (s segment, ok bool) {
	name := filepath.Base(path)
	_, err := fmt.Sscanf(name, segmentName, &s.number, &s.sum)
	s.path = path
	return s, err == nil && name == fmt.Sprintf(segmentName, s.number, s.sum)
}

func badgerOptions(path string) badger.Options {
	return badger.DefaultOptions(path).WithLogger(nil).WithMetricsEnabled(false).WithDetectConflicts(false).
		WithMemTableSize(1 << 20).WithNumMemtables(2).WithBaseTableSize(1 << 20).WithNumCompactors(0).
		WithValueThreshold(64).WithValueLogFileSize(valueLogBytes).WithBlockCacheSize(0).WithCompression(options.None).
		// The folder's lock keeps writers apart.
		WithBypassLockGuard(true)
}

// checksum covers the files that Badger reads, and ignores any that a file manager or NFS adds.
func checksum(path string) (uint32, error) {
	files, err := os.ReadDir(path)
	if err != nil {
		return 0, err
	}
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	for _, file := range files {
		name := file.Name()
		if ext := filepath.Ext(name); ext != ".sst" && ext != ".vlog" && name != badger.ManifestFilename && name != badger.KeyRegistryFileName {
			continue
		}
		content, err := os.ReadFile(filepath.Join(path, name))
		if err != nil {
			return 0, err
		}
		_, _ = sum.Write([]byte(name)) // A hash never fails.
		_, _ = sum.Write(content)
	}
	return sum.Sum32(), nil
}

func (s segment) isGone() bool {
	_, err := os.Stat(s.path)
	return errors.Is(err, fs.ErrNotExist)
}

// bytes returns the segment's disk space, with an extra block for each file and for the folder.
func (s segment) bytes() int64 {
	const blockBytes = 4 << 10
	total := int64(blockBytes)
	files, _ := os.ReadDir(s.path) // A segment that cannot be listed cannot be removed either.
	for _, file := range files {
		if info, err := file.Info(); err == nil {
			total += info.Size() + blockBytes
		}
	}
	return total
}

// read returns the records by job. It may leave out the evidence of a job for which wanted is false. If the segment is
// damaged, read returns the intact jobs along with the error.
func (s segment) read(wanted func(job string) bool) (map[string]record, error) {
	records, err := s.readDatabase(wanted)
	if err != nil {
		return s.salvage(), err
	}
	return records, nil
}

func (s segment) readDatabase(wanted func(job string) bool) (map[string]record, error) {
	sum, err := checksum(s.path)
	if err != nil {
		return nil, err
	}
	if sum != s.sum {
		return nil, errors.New("its files do not match their checksum")
	}
	db, err := badger.Open(badgerOptions(s.path).WithReadOnly(true))
	if err != nil {
		return nil, err
	}
	records := map[string]record{}
	err = db.View(func(txn *badger.Txn) error {
		it := txn.NewIterator(badger.IteratorOptions{})
		defer it.Close()
		for it.Rewind(); it.Valid(); it.Next() {
			if err := readItem(it.Item(), wanted, records); err != nil {
				return err
			}
		}
		return nil
	})
	if err := errors.Join(err, db.Close()); err != nil {
		return nil, err
	}
	return records, nil
}

func readItem(item *badger.Item, wanted func(job string) bool, into map[string]record) (err error) {
	kind, job, _ := strings.Cut(string(item.Key()), "/")
	r := into[job]
	switch {
	case kind == entryKind:
		err = item.Value(func(text []byte) error { return json.Unmarshal(text, &r.Entry) })
	case kind == evidenceKind && wanted(job):
		r.Evidence, err = item.ValueCopy(nil)
	default:
		return nil
	}
	into[job] = r
	return err
}

// writeSegment writes a database in the folder draft, and renames it to a segment once it is on the disk.
func writeSegment(draft string, number int, records map[string]record) error {
	db, err := badger.Open(badgerOptions(draft))
	if err != nil {
		return err
	}
	// Close syncs the files. It leaves DISCARD, a sparse file of 1 MiB that only a writer needs.
	if err := errors.Join(writeRecords(db, records), db.Close(), os.Remove(filepath.Join(draft, "DISCARD"))); err != nil {
		return err
	}
	sum, err := checksum(draft)
	if err != nil {
		return err
	}
	parent := filepath.Dir(draft)
	if err := os.Rename(draft, filepath.Join(parent, fmt.Sprintf(segmentName, number, sum))); err != nil {
		return err
	}
	// Sync the rename, so that the removal of the replaced segment cannot reach the disk first.
	folder, err := os.Open(parent)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

func writeRecords(db *badger.DB, records map[string]record) error {
	batch := db.NewWriteBatch()
	defer batch.Cancel()
	for job, r := range records {
		entry, err := json.Marshal(r.Entry)
		if err := errors.Join(err, batch.Set([]byte(entryKind+"/"+job), entry), batch.Set([]byte(evidenceKind+"/"+job), r.Evidence)); err != nil {
			return err
		}
	}
	return batch.Flush()
}

// In a value log, the header that comes just before an entry's key has a size in this range.
const minHeaderBytes, maxHeaderBytes = 5, 9

var keyStart = regexp.MustCompile(entryKind + "/|" + evidenceKind + "/")

// salvage returns the intact jobs of a damaged segment, without using Badger. Every value is larger than the threshold
// in badgerOptions, so the value logs hold them all, each with its key and its own checksum.
func (s segment) salvage() map[string]record {
	values := map[string][]byte{}
	files, _ := os.ReadDir(s.path) // The caller reports the damage.
	for _, file := range files {
		if filepath.Ext(file.Name()) == ".vlog" {
			content, _ := os.ReadFile(filepath.Join(s.path, file.Name())) // On an error, use the part that was read.
			findValues(content, values)
		}
	}
	records := map[string]record{}
	for key, text := range values {
		job, isEntry := strings.CutPrefix(key, entryKind+"/")
		r := record{Evidence: values[evidenceKind+"/"+job]}
		if isEntry && r.Evidence != nil && json.Unmarshal(text, &r.Entry) == nil {
			records[job] = r
		}
	}
	return records
}

// findValues adds the intact entries of a value log. It searches for their keys, because a damaged entry does not show
// where the next one begins.
func findValues(content []byte, into map[string][]byte) {
	for _, match := range keyStart.FindAllIndex(content, -1) {
		for at := max(match[0]-maxHeaderBytes, 0); at <= match[0]-minHeaderBytes; at++ {
			key, value, entryBytes := journal.ParseValueLogEntry(content[at:])
			if entryBytes > 0 {
				into[key] = value
			}
		}
	}
}
