package journal

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
)

// Badger must repair a store whose writer lives or was killed before it can read it.
// So the reader works on a copy.

const (
	// salvageTries bounds the attempts at a store that changes while it is copied, and
	// renewedTries those in which its writer has moved on to another.
	salvageTries = 5
	renewedTries = 50
)

// A haul is the records that could be read.
type haul struct {
	Records records `json:",omitempty"`
	// Damaged is set if any is missing, or older than the last that was written.
	Damaged bool `json:",omitempty"`
}

// readRecords has a helper read a rank's folder, by way of a temporary one. Both remove
// that, since either may die first.
func readRecords(folder string) (haul, error) {
	h, err := startHelper(roleReader, folder)
	if err != nil {
		return haul{}, err
	}
	scratch, err := os.MkdirTemp("", "sluice-report-")
	if err != nil {
		_ = h.end()
		return haul{}, fmt.Errorf("it is read from a temporary copy: %w; set TMPDIR", err)
	}
	defer os.RemoveAll(scratch)                           //nolint:errcheck // It is only a temporary folder.
	_ = json.NewEncoder(h.orders).Encode([]byte(scratch)) // If the helper has gone, hear says why.
	found, err := h.hear()
	if err != nil {
		return haul{}, err
	}
	return found, h.end()
}

// serveReader is the helper that reads a rank's folder. Its one order is a folder to
// work in.
func serveReader(folder string, orders *json.Decoder, answers *json.Encoder) error {
	var scratch []byte
	if err := orders.Decode(&scratch); err != nil {
		return err
	}
	defer os.RemoveAll(string(scratch)) //nolint:errcheck // It is only a temporary folder.
	for try, left := 1, salvageTries; ; try++ {
		generations, err := numbered(folder, "")
		if err != nil {
			return err
		}
		found, err := salvage(folder, generations, filepath.Join(string(scratch), strconv.Itoa(try)))
		if now, _ := numbered(folder, ""); slices.Equal(now, generations) || try > renewedTries {
			left--
		}
		// A store that its writer has half removed opens as an empty one, or a damaged one.
		if err == nil && (len(found.Records) > 0 && !found.Damaged || left == 0) {
			return answers.Encode(answer{haul: found})
		}
		if left == 0 {
			return err
		}
	}
}

// salvage returns the records of the newest generation that has any. Each gets all that
// are worth keeping in its first write, so the older ones add nothing.
func salvage(folder string, generations []int, scratch string) (_ haul, unopened error) {
	for _, generation := range slices.Backward(generations) {
		name := strconv.Itoa(generation)
		found, err := readStore(filepath.Join(folder, name), filepath.Join(scratch, name))
		if len(found.Records) > 0 && err == nil {
			return found, nil
		}
		unopened = errors.Join(unopened, err)
	}
	return haul{}, unopened
}

// numbered returns in order the numbers that follow a prefix in the names in a folder.
func numbered(folder, prefix string) ([]int, error) {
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

// readStore takes the latest whole version of each record. Badger cuts its log of values
// off at the first bad byte, but still has those from before it.
func readStore(path, scratch string) (haul, error) {
	if err := copyStore(path, scratch); err != nil {
		return haul{}, err
	}
	// It is never closed, which would only write to the copy.
	db, err := badger.Open(storeOptions(scratch).WithChecksumVerificationMode(options.OnTableRead))
	if err != nil {
		first, _, _ := strings.Cut(err.Error(), "\n")
		return haul{}, errors.New(first)
	}
	found := haul{Records: records{}}
	it := db.NewTransaction(false).NewIterator(badger.IteratorOptions{AllVersions: true})
	for it.Rewind(); it.Valid(); it.Next() {
		key := string(it.Item().Key())
		if found.Records[key] != nil {
			continue
		}
		if value, err := unzip(it.Item()); err == nil {
			found.Records[key] = value
		} else {
			found.Damaged = true
		}
	}
	if found.Damaged && found.Records[keyState] == nil {
		return haul{}, errors.New("its records are damaged")
	}
	return found, nil
}

func unzip(item *badger.Item) ([]byte, error) {
	zipped, err := item.ValueCopy(nil)
	if err != nil {
		return nil, err
	}
	text, err := gzip.NewReader(bytes.NewReader(zipped))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(text)
}

// copyStore takes the files in an order in which none points into a later part of
// another than was copied: the memtables' logs, the manifest, the tables, the values.
func copyStore(from, to string) error {
	if err := os.MkdirAll(to, 0o700); err != nil {
		return err
	}
	for _, suffix := range []string{".mem", badger.ManifestFilename, badger.KeyRegistryFileName, ".sst", ".vlog"} {
		entries, err := os.ReadDir(from)
		for _, entry := range entries {
			if err == nil && strings.HasSuffix(entry.Name(), suffix) {
				err = copySparse(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name()))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// copySparse leaves out a file that has nothing in it yet, which Badger would refuse.
func copySparse(from, to string) error {
	content, err := os.ReadFile(from)
	used := bytes.TrimRight(content, "\x00")
	if err != nil || len(used) == 0 {
		return err
	}
	return errors.Join(os.WriteFile(to, used, 0o600), os.Truncate(to, int64(len(content))))
}
