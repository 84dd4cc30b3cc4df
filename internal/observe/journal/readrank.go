package journal

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// readTries limits the attempts to read a journal that looks damaged. A journal that is still being written can look
// damaged for an instant.
const readTries = 3

var (
	errNoAbout   = errors.New("it has no " + AboutFile)
	errUnwritten = errors.New("it ends before its first record")
	errDamaged   = errors.New("its records are damaged or cut short")
	errTextMode  = errors.New("its line ends were changed to CRLF, which damages its binary files; copy it again in binary mode")
)

// A formatError is the number of a format that is newer than this release.
type formatError int

func (e formatError) Error() string {
	return fmt.Sprintf("the journal has format %d, and this sluice reads formats up to %d; use a later release", int(e), Format)
}

type about struct {
	About
	// hasCRLF shows that the folder was copied in text mode.
	hasCRLF bool
}

func readAbout(folder string) (about, error) {
	text, err := os.ReadFile(filepath.Join(folder, AboutFile))
	if errors.Is(err, fs.ErrNotExist) {
		return about{}, errNoAbout
	}
	if err != nil {
		return about{}, err
	}
	// A later format may have changed every other field.
	var version struct{ Format int }
	if json.Unmarshal(text, &version) == nil && version.Format > Format {
		return about{}, formatError(version.Format)
	}
	a := about{hasCRLF: bytes.Contains(text, []byte("\r\n"))}
	if json.Unmarshal(text, &a) != nil || a.Format < 1 || a.Job == "" || a.Rank < 0 || a.Rank >= a.Ranks || a.Ranks > maxRanks {
		return about{}, errors.New("its " + AboutFile + " is damaged")
	}
	return a, nil
}

// readRank reads the journal in a rank's folder into a. It sets a.Identity even if the rest cannot be read.
func readRank(a *RankRecord, rank int, folder string) (damaged bool, _ error) {
	about, err := readAbout(folder)
	if err != nil {
		return false, err
	}
	a.Identity = about.Identity
	if about.Rank != rank {
		return false, fmt.Errorf("it is rank %d's", about.Rank)
	}
	var found Records
	for range readTries {
		found, damaged, err = readRecords(about.Format, folder)
		if err == nil && !damaged && len(found) > 0 {
			break
		}
	}
	switch {
	case err != nil:
		return false, err
	case damaged && about.hasCRLF:
		return false, errTextMode
	case found[KeyState] != nil:
		return damaged, decode(found, a)
	case damaged:
		return false, errDamaged
	default:
		return false, errUnwritten
	}
}

func readRecords(format int, folder string) (found Records, damaged bool, _ error) {
	if format == 1 {
		return readFormat1(folder)
	}
	content, err := os.ReadFile(filepath.Join(folder, RecordsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false, errUnwritten
	}
	if err != nil {
		return nil, false, err
	}
	found, damaged = ParseRecords(content)
	return found, damaged, nil
}

// decode fills in a rank's record. It ignores unknown keys, which later releases may add.
func decode(found Records, a *RankRecord) (err error) {
	fields := map[string]any{KeyState: &a.State, KeyVerdict: &a.Verdict, KeyHistory: &a.History, KeyLatest: &a.Latest}
	for _, key := range slices.Sorted(maps.Keys(found)) {
		switch value := found[key]; {
		case fields[key] != nil:
			err = json.Unmarshal(value, fields[key])
		case strings.HasPrefix(key, SlowPrefix):
			var batch []Operation
			err = json.Unmarshal(value, &batch)
			a.Slow = append(a.Slow, batch...)
		}
		if err != nil {
			return fmt.Errorf("its record %q: %w", key, err)
		}
	}
	return nil
}
