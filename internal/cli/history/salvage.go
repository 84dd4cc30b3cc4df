package history

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/sluice/sluice/internal/observe/journal"
)

// The header of an entry in a value log, which comes just before its key, has a size in this range.
const minHeaderBytes, maxHeaderBytes = 5, 9

var keyStart = regexp.MustCompile(entryKind + "/|" + evidenceKind + "/")

// salvage returns the jobs of a damaged segment that are still whole, and does not use Badger.
// Every value is larger than the threshold in badgerOptions, so the value logs have them all,
// each with its key and a checksum of its own.
func (s segment) salvage() map[string]record {
	values := map[string][]byte{}
	files, _ := os.ReadDir(s.path) // The caller reports the damage.
	for _, file := range files {
		if filepath.Ext(file.Name()) == ".vlog" {
			content, _ := os.ReadFile(filepath.Join(s.path, file.Name())) // It returns what came before an error.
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

// findValues looks for the keys in a value log, since a damaged entry does not say where the next begins.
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
