// Package journal keeps ranks' accounts on disk, in Badger.
//
//	sluice-JOB/report.json       the latest verdict
//	sluice-JOB/rank-R/about.json the format and the rank's identity
//	sluice-JOB/rank-R/N/         a Badger store, whose values are JSON in gzip
//
// Badger maps its files. A full disk then kills the process, and a hung one holds a
// thread that the garbage collector waits for, which stops all the others. So only
// helper processes ever open a store (helper.go): a [Writer] feeds one, and [Read] asks
// one for each rank. store.go keeps the cap on disk space.
package journal

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sluice/sluice/internal/account"
	"github.com/sluice/sluice/internal/jsonfile"
)

// Format is the version of all that docs/recorder.md says of the files.
const Format = 1

const (
	jobPrefix  = "sluice-"
	rankPrefix = "rank-"
	aboutFile  = "about.json"
	reportFile = "report.json"

	keyState   = "state"
	keyVerdict = "verdict"
	keyHistory = "history"
	keyLatest  = "latest"
	// slowPrefix is followed by the number of a batch, so that the keys sort by age.
	slowPrefix = "slow/"
)

// Folder returns the folder of a job's journals within another.
func Folder(parent, job string) string { return filepath.Join(parent, jobPrefix+job) }

func rankFolder(folder string, rank int) string {
	return filepath.Join(folder, fmt.Sprint(rankPrefix, rank))
}

// An about can be read without Badger, whose version is part of the format.
type about struct {
	Format int `json:"format"`
	account.Identity
}

// records are values by key.
type records map[string]json.RawMessage

// replaceFile also makes the file's folders.
func replaceFile[T any](path string, value T) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return jsonfile.Write(path, value)
}
