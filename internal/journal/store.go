package journal

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
)

// Badger's own compaction bounds its size only loosely, and wakes forty times a second.
// So it is off. A store that has taken generationBytes is replaced by one that starts
// with the latest value of each key. The two are on disk together for a moment.
const (
	// CapBytes is the most disk space that a rank's journal takes.
	CapBytes = 5 << 20

	generationBytes = 2 << 20
	// liveBytes bounds the latest values. The oldest slow operations make room.
	liveBytes = generationBytes / 2
	// entryBytes is charged for each write. It also keeps the memtable from filling.
	entryBytes = 512
)

func storeOptions(path string) badger.Options {
	return badger.DefaultOptions(path).WithLogger(nil).WithMetricsEnabled(false).WithDetectConflicts(false).
		WithMemTableSize(1 << 20).WithNumMemtables(2).WithBaseTableSize(1 << 20).WithNumCompactors(0).
		WithValueThreshold(64).WithValueLogFileSize(generationBytes).WithVerifyValueChecksum(true).
		WithBlockCacheSize(0).WithCompression(options.None).
		// Each store has one writer, and the file systems of clusters often have no locks.
		WithBypassLockGuard(true)
}

// A store is one rank's records.
type store struct {
	folder     string
	generation int
	db         *badger.DB
	// written is what this generation has been charged.
	written int
	live    map[string][]byte
	zipper  *gzip.Writer
}

func newStore(folder string) *store {
	zipper, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // The level is valid.
	return &store{folder: folder, live: map[string][]byte{}, zipper: zipper}
}

// put writes all the records or none.
func (s *store) put(fresh records) error {
	zipped := map[string][]byte{}
	for key, value := range fresh {
		var b bytes.Buffer
		s.zipper.Reset(&b)
		if _, err := s.zipper.Write(value); errors.Join(err, s.zipper.Close()) != nil {
			return fmt.Errorf("cannot compress the record %q", key)
		}
		zipped[key] = bytes.Clone(b.Bytes())
	}
	maps.Copy(s.live, zipped)
	if err := s.makeRoom(); err != nil {
		return err
	}
	if s.db == nil || s.written+charge(zipped) > generationBytes {
		return s.renew()
	}
	return s.write(zipped)
}

func charge(values map[string][]byte) (bytes int) {
	for _, value := range values {
		bytes += entryBytes + len(value)
	}
	return bytes
}

func (s *store) makeRoom() error {
	excess := charge(s.live) - liveBytes
	if excess <= 0 {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(s.live)) {
		if excess > 0 && strings.HasPrefix(key, slowPrefix) {
			excess -= entryBytes + len(s.live[key])
			delete(s.live, key)
		}
	}
	if excess > 0 {
		return errors.New("the rank's state is larger than a journal may be")
	}
	return nil
}

func (s *store) write(values map[string][]byte) error {
	s.written += charge(values)
	txn := s.db.NewTransaction(true)
	defer txn.Discard()
	for key, value := range values {
		if err := txn.Set([]byte(key), value); err != nil {
			return err
		}
	}
	return txn.Commit()
}

func (s *store) path(generation int) string { return filepath.Join(s.folder, strconv.Itoa(generation)) }

// renew removes the old generation only once the new one has all its records.
func (s *store) renew() (err error) {
	if err := s.close(); err != nil {
		return err
	}
	s.generation++
	if err := os.Mkdir(s.path(s.generation), 0o777); err != nil {
		return err
	}
	if s.db, err = badger.Open(storeOptions(s.path(s.generation))); err != nil {
		return err
	}
	share(s.path(s.generation))
	s.written = 0
	if err := s.write(s.live); err != nil {
		return err
	}
	if s.generation == 1 {
		return nil
	}
	// The removal could reach the disk long before the records do.
	if err := s.db.Sync(); err != nil {
		return err
	}
	return os.RemoveAll(s.path(s.generation - 1))
}

// share lets the umask say who may read a store. Badger keeps some files to their owner.
func share(path string) {
	if info, err := os.Stat(path); err == nil {
		for _, name := range []string{badger.ManifestFilename, badger.KeyRegistryFileName} {
			_ = os.Chmod(filepath.Join(path, name), info.Mode().Perm()&0o666) // Some file systems have no modes.
		}
	}
}

func (s *store) close() error {
	if s.db == nil {
		return nil
	}
	return s.db.Close()
}
