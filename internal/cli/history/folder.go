package history

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/format"
)

// Format is the version of the store's format, which docs/history.md describes.
const Format = 1

const (
	// CapBytes is the most disk space that the store takes, even while a job is being filed.
	CapBytes = 64 << 20
	// draftReserveBytes is the part of CapBytes that is kept free for the segment that is being written. It allows for
	// the full size of Badger's sparse files.
	draftReserveBytes = 2*valueLogBytes + 6<<20
	// segmentBytes is the size beyond which no job is added to a segment.
	segmentBytes = 1 << 20
)

// Every name in the folder has this prefix, so that other files there are left alone.
const (
	namePrefix = "history-"
	formatName = namePrefix + "format"
	lockName   = namePrefix + "lock"
	draftName  = namePrefix + "draft"
)

// A folder is the store as the helper process sees it: a sequence of small Badger databases, called segments, none of
// which ever changes. Badger limits its own size only loosely, and after a writer is killed it needs a repair, which a
// full disk prevents. So a writer copies the newest segment into a draft, adds its job, and renames the draft. If
// several segments have the same job, the newest is used. Writers take turns through a lock, and readers need no lock.
type folder struct {
	path     string
	capBytes int64
	// progress notifies the parent process that a step has finished. stall is the message to show if the next step
	// times out.
	progress func(stall string)
}

func (f folder) join(name string) string { return filepath.Join(f.path, name) }

type formatJSON struct {
	Format int `json:"format"`
}

// checkFormat reports whether the folder has a format file, and fails if that file is damaged or of a later format.
func (f folder) checkFormat() (marked bool, _ error) {
	var stated formatJSON
	err := format.ReadJSON(f.join(formatName), &stated)
	_, unreadable := errors.AsType[*fs.PathError](err)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case unreadable:
		return false, err
	case err != nil || stated.Format < 1:
		return false, fmt.Errorf("its file %s is damaged; remove that file", formatName)
	case stated.Format > Format:
		return false, fmt.Errorf("it has format %d, and this sluice reads formats up to %d; use a later release, or -store DIR", stated.Format, Format)
	}
	return true, nil
}

// segments returns the store's segments, oldest first.
func (f folder) segments() (found []segment, _ error) {
	files, err := os.ReadDir(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, file := range files {
		if s, isSegment := parseSegment(f.join(file.Name())); isSegment {
			found = append(found, s)
		}
	}
	return found, err
}

// read returns all entries, and the evidence of job if it is not "".
func (f folder) read(job string) (response, error) {
	if _, err := f.checkFormat(); err != nil {
		return response{}, err
	}
	var found response
	entries, seen := map[string]Entry{}, map[segment]bool{}
	// If a writer removes a segment during a pass, a newer segment has replaced it, and the next pass finds that one.
	for again := true; again; {
		segments, err := f.segments()
		if err != nil {
			return response{}, err
		}
		again = false
		for _, s := range segments {
			if seen[s] {
				continue
			}
			seen[s] = true
			records, err := s.read(func(other string) bool { return other == job })
			f.progress(diskStall)
			switch {
			case s.isGone():
				again = true
				continue
			case errors.Is(err, fs.ErrPermission):
				return response{}, err
			case err != nil:
				found.Damaged = append(found.Damaged, s.path)
			}
			for id, r := range records {
				entries[id] = r.Entry
			}
			if r, has := records[job]; has {
				found.Evidence = r.Evidence
			}
		}
	}
	found.Entries = slices.SortedFunc(maps.Values(entries), oldestFirst)
	return found, nil
}

// locked calls change with the writers' lock held. It reports progress whenever another writer changes the segments, so
// the wait for the lock times out only if the other writers are stuck.
func (f folder) locked(change func() error) error {
	const pollPeriod = 20 * time.Millisecond
	// NFS locks only a file that is open for writing.
	lock, err := os.OpenFile(f.join(lockName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close() //nolint:errcheck // Nothing is written to it.
	f.progress(lockStall)
	for seen := []segment(nil); ; time.Sleep(pollPeriod) {
		err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			f.progress(diskStall)
			return change()
		}
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return fmt.Errorf("its file system does not support locks (%w); use -store DIR on another file system", err)
		}
		if now, _ := f.segments(); !slices.Equal(now, seen) {
			seen = now
			f.progress(lockStall)
		}
	}
}

func (f folder) file(fresh record) error {
	if err := os.MkdirAll(f.path, 0o700); err != nil {
		return err
	}
	marked, err := f.checkFormat()
	if err == nil && !marked {
		err = format.WriteJSON(f.join(formatName), formatJSON{Format})
	}
	if err != nil {
		return err
	}
	return f.locked(func() error {
		if err := f.cleanUp(); err != nil {
			return err
		}
		err := f.add(fresh)
		cleanUpErr := f.cleanUp()
		return cmp.Or(err, cleanUpErr)
	})
}

// add writes a job into a new segment. If the newest segment has room, the new one includes its jobs and replaces it.
func (f folder) add(fresh record) error {
	segments, err := f.segments()
	if err != nil {
		return err
	}
	job := fresh.Entry.Job
	old, isFiled := f.find(segments, job)
	if isFiled {
		fresh, err = merge(old, fresh)
		if err != nil || bytes.Equal(fresh.Evidence, old.Evidence) {
			return err
		}
		f.progress(diskStall)
	}
	records, number := map[string]record{}, 1
	var replaced *segment
	if len(segments) > 0 {
		newest := segments[len(segments)-1]
		number = newest.number + 1
		// A damaged segment is left in place.
		if others, err := newest.read(func(string) bool { return true }); err == nil && newest.bytes()+int64(len(fresh.Evidence)) <= segmentBytes {
			records, replaced = others, &newest
		}
	}
	records[job] = fresh
	err = writeSegment(f.join(draftName), number, records)
	if err == nil && replaced != nil {
		err = f.remove(*replaced)
	}
	if err == nil && isFiled {
		err = f.removeSuperseded()
	}
	return err
}

// removeSuperseded removes the segments whose jobs are all in newer segments. Otherwise the old versions of a large job
// that is filed repeatedly would push every other job out.
func (f folder) removeSuperseded() error {
	segments, err := f.segments()
	if err != nil {
		return err
	}
	inNewer := map[string]record{}
	for _, s := range slices.Backward(segments) {
		records, readErr := s.read(func(string) bool { return false })
		f.progress(diskStall)
		known := len(inNewer)
		maps.Copy(inNewer, records)
		if readErr == nil && len(inNewer) == known {
			err = errors.Join(err, f.remove(s))
		}
	}
	return err
}

// find returns the newest record of a job.
func (f folder) find(segments []segment, job string) (record, bool) {
	for _, s := range slices.Backward(segments) {
		records, _ := s.read(func(other string) bool { return other == job }) // Readers report damage.
		if r, has := records[job]; has {
			return r, true
		}
		f.progress(diskStall)
	}
	return record{}, false
}

// cleanUp removes the draft, and then removes the oldest segments until there is room for another draft.
func (f folder) cleanUp() error {
	if err := os.RemoveAll(f.join(draftName)); err != nil {
		return err
	}
	segments, err := f.segments()
	room := f.capBytes - draftReserveBytes
	for _, s := range slices.Backward(segments) {
		room -= s.bytes()
		if room < 0 && err == nil {
			err = f.remove(s)
		}
	}
	return err
}

// remove deletes a segment. It renames the segment first, so that no reader sees it half deleted and reports damage.
func (f folder) remove(s segment) error {
	if err := os.Rename(s.path, f.join(draftName)); err != nil {
		return err
	}
	return os.RemoveAll(f.join(draftName))
}
