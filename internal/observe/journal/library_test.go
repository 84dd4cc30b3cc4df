package journal

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestCLibraryRecordsAndSurvivesALimitOnFiles(t *testing.T) {
	run := func(program string, args ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Env = append(os.Environ(), "CGO_ENABLED=1")
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, output)
		}
		return string(output)
	}
	dir := t.TempDir()
	compiler, library, host := testenv.Program(t, "cc"), filepath.Join(dir, "librecord.so"), filepath.Join(dir, "host")
	run(testenv.Program(t, "go"), "build", "-buildmode=c-shared", "-buildvcs=false", "-o", library, "./testdata/library")
	run(compiler, "-o", host, "testdata/host.c", library)

	for _, c := range []struct {
		fileBytes                 int
		failure                   string
		leastUpdates, mostUpdates int
	}{
		{1 << 20, "", 100, 100},
		{4096, "", 100, 100}, // There is room for the latest state, though not for all of them.
		{1024, "records.jsonl.gz: file too large", 10, 99},
		{100, "about.json: file too large", 0, 0},
	} {
		folder := t.TempDir()
		output := run(host, folder, strconv.Itoa(c.fileBytes))
		if !strings.Contains(output, c.failure) || (output == "") != (c.failure == "") {
			t.Errorf("a limit of %d B gave %q, want %q", c.fileBytes, output, c.failure)
		}
		r, err := Read(folder)
		testenv.Check(t, err)
		updates := 0
		if a := r.Of(0); a != nil {
			updates = len(a.State.Traffic)
		}
		if updates < c.leastUpdates || updates > c.mostUpdates || len(r.Damaged) > 0 {
			t.Errorf("a limit of %d B left %d updates; unread: %v; damaged: %v", c.fileBytes, updates, r.Unread, r.Damaged)
		}
	}
}
