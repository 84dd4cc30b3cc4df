package journal

import (
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/watchdog"
)

// A file that would grow past maxFileBytes is replaced by one that has only the latest record of each key. Both files
// are on disk for a moment.
const (
	// CapBytes is the most disk space that a rank's journal takes. It allows for both files, and for large blocks.
	CapBytes = 5 << 20

	maxFileBytes = 2 << 20
	// maxLatestBytes limits the total size of the latest record of each key.
	maxLatestBytes = maxFileBytes / 2
)

// An Update replaces some parts of a rank's journal. A nil field leaves its part unchanged.
type Update struct {
	State   *State
	Verdict *Verdict
	History []Sample
	Latest  []Operation
	// Slow holds batches of slow operations by number. Later batches have higher numbers.
	Slow map[int][]Operation
	// Report is written to the job's report.json, in the same form as for -wd:report.
	Report *watchdog.Report
}

func (u *Update) values() map[string]any {
	values := map[string]any{}
	if u.State != nil {
		values[KeyState] = u.State
	}
	if u.Verdict != nil {
		values[KeyVerdict] = u.Verdict
	}
	if u.History != nil {
		values[KeyHistory] = u.History
	}
	if u.Latest != nil {
		values[KeyLatest] = u.Latest
	}
	for number, batch := range u.Slow {
		values[fmt.Sprintf("%s%010d", SlowPrefix, number)] = batch
	}
	return values
}

// members holds compressed records by key.
type members map[string][]byte

// join concatenates the members. The state comes first, because a truncated file is useless without it.
func (m members) join() []byte {
	joined := slices.Clone(m[KeyState])
	for _, key := range slices.Sorted(maps.Keys(m)) {
		if key != KeyState {
			joined = append(joined, m[key]...)
		}
	}
	return joined
}

// A Writer writes one rank's journal. It belongs to one goroutine, and needs no closing.
//
// It runs inside the application, so it starts no process, maps no file, and keeps no file open between two writes. A
// bad disk can therefore only fail or block the calling goroutine.
type Writer struct {
	folder   string
	identity Identity
	zipper   *gzip.Writer
	latest   members
	// fileBytes is the length of the RecordsFile, or 0 before that file exists.
	fileBytes int
}

// NewWriter returns a Writer for a job's [Folder]. It creates no file until the first Write.
func NewWriter(folder string, identity Identity) *Writer {
	zipper, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // The level is valid.
	return &Writer{folder: folder, identity: identity, zipper: zipper, latest: members{}}
}

// Write returns once the update would survive the death of the process. A reader finds either all of the update's
// records or none. After an error the journal keeps what it had, and the Writer must not be used again.
func (w *Writer) Write(u Update) error {
	if u.Report != nil {
		if err := os.MkdirAll(w.folder, 0o777); err != nil {
			return err
		}
		if err := format.WriteJSON(filepath.Join(w.folder, ReportFile), u.Report); err != nil {
			return err
		}
	}
	fresh := members{}
	for key, value := range u.values() {
		member, err := compress(w.zipper, key, value)
		if err != nil {
			return err
		}
		fresh[key], w.latest[key] = member, member
	}
	if len(fresh) == 0 {
		return nil
	}
	if err := w.limitSize(); err != nil {
		return err
	}
	folder, added := RankFolder(w.folder, w.identity.Rank), fresh.join()
	path, grownBytes := filepath.Join(folder, RecordsFile), w.fileBytes+len(added)
	if w.fileBytes == 0 {
		if err := w.create(folder); err != nil {
			return err
		}
	}
	if w.fileBytes == 0 || grownBytes > maxFileBytes || format.CheckFileSize(path, grownBytes) != nil {
		return w.rewrite(path)
	}
	return w.extend(path, added)
}

// limitSize drops the oldest slow operations until the latest records fit in maxLatestBytes.
func (w *Writer) limitSize() error {
	excess := -maxLatestBytes
	for _, member := range w.latest {
		excess += len(member)
	}
	if excess <= 0 {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(w.latest)) {
		if excess > 0 && strings.HasPrefix(key, SlowPrefix) {
			excess -= len(w.latest[key])
			delete(w.latest, key)
		}
	}
	if excess > 0 {
		return errors.New("the rank's state is larger than a journal may be")
	}
	return nil
}

// create makes the rank's folder and its AboutFile. After a sudden verdict all ranks do this at once, and every system
// call on a new name in the job's folder waits for that folder's lock. So create first tries Mkdir, which makes only
// one such call.
func (w *Writer) create(folder string) error {
	if err := os.Mkdir(folder, 0o777); err != nil {
		if err := os.MkdirAll(folder, 0o777); err != nil {
			return err
		}
	}
	return format.WriteJSON(filepath.Join(folder, AboutFile), About{Format, w.identity})
}

// rewrite atomically replaces the file with one that has only the latest record of each key.
func (w *Writer) rewrite(path string) error {
	records, replacing := w.latest.join(), w.fileBytes > 0
	w.fileBytes = len(header(0)) + len(records)
	if err := format.CheckFileSize(path, w.fileBytes); err != nil {
		return err
	}
	temp, err := os.Create(filepath.Join(filepath.Dir(path), "."+RecordsFile))
	if err != nil {
		return err
	}
	_, err = temp.Write(append(header(w.fileBytes), records...))
	if err == nil && replacing {
		// Otherwise the rename could reach the disk long before the data, and a power failure would lose both files.
		err = temp.Sync()
	}
	err = cmp.Or(err, temp.Close())
	if err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(temp.Name()) // The first error names the cause.
	}
	return err
}

// extend appends an update. It opens the file each time, because NFS shows a write to other hosts only on close.
func (w *Writer) extend(path string, added []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(added, int64(w.fileBytes))
	if err == nil {
		w.fileBytes += len(added)
		_, err = file.WriteAt(header(w.fileBytes), 0)
	}
	return cmp.Or(err, file.Close())
}
