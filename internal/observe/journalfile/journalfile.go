// Package journalfile defines the files of a job's journals, and writes them.
//
//	sluice-JOB/report.json              the latest verdict
//	sluice-JOB/rank-R/about.json        the format and the rank's identity
//	sluice-JOB/rank-R/records.jsonl.gz  the rank's records (records.go)
//
// It runs inside the application. It therefore starts no process, maps no file, and keeps
// no file open between two writes, so that a bad disk can only fail or block the calling
// goroutine. Package journal reads the files.
package journalfile

import (
	"fmt"
	"path/filepath"

	"github.com/sluice/sluice/internal/observe/account"
)

// Format is the version of all that docs/recorder.md says of the files.
const Format = 2

// The names of the files and folders.
const (
	JobPrefix   = "sluice-"
	RankPrefix  = "rank-"
	AboutFile   = "about.json"
	RecordsFile = "records.jsonl.gz"
	ReportFile  = "report.json"
)

// The keys of the records.
const (
	KeyState   = "state"
	KeyVerdict = "verdict"
	KeyHistory = "history"
	KeyLatest  = "latest"
	// SlowPrefix is followed by the number of a batch, so that the keys sort by age.
	SlowPrefix = "slow/"
)

// About is what an [AboutFile] holds.
type About struct {
	Format int `json:"format"`
	account.Identity
}

// Folder returns the folder of a job's journals within another.
func Folder(parent, job string) string { return filepath.Join(parent, JobPrefix+job) }

// RankFolder returns the folder of a rank's journal within its job's.
func RankFolder(folder string, rank int) string {
	return filepath.Join(folder, fmt.Sprint(RankPrefix, rank))
}
