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

// readTries bounds the attempts at a journal that looks damaged. One whose writer lives can
// look so for an instant.
const readTries = 3

var (
	errNoAbout   = errors.New("it has no " + AboutFile)
	errUnwritten = errors.New("it ends before its first record")
	errDamaged   = errors.New("its records are damaged or cut short")
	errTextMode  = errors.New("its line ends were changed to CRLF, which damages its binary files; copy it again in binary mode")
)

// readers has the reader of each format's records. It is given a rank's folder.
var readers = map[int]func(folder string) (found Records, damaged bool, _ error){
	1: readFormat1,
	2: readFormat2,
}

type formatError int

func (e formatError) Error() string {
	return fmt.Sprintf("the journal has format %d, and this sluice reads formats up to %d; use a later release", int(e), Format)
}

type about struct {
	About
	// hasCRLF shows that the folder has been copied as text.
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
		found, damaged, err = readers[about.Format](folder)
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

func readFormat2(folder string) (found Records, damaged bool, _ error) {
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

// decode passes over keys that it does not know, which later releases may add.
func decode(found Records, a *RankRecord) (err error) {
	for _, key := range slices.Sorted(maps.Keys(found)) {
		switch value := found[key]; {
		case key == KeyState:
			err = json.Unmarshal(value, &a.State)
		case key == KeyVerdict:
			err = json.Unmarshal(value, &a.Verdict)
		case key == KeyHistory:
			err = json.Unmarshal(value, &a.History)
		case key == KeyLatest:
			err = json.Unmarshal(value, &a.Latest)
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
