package runtime

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestRankFilterLimitsLogs(t *testing.T) {
	dir := t.TempDir()
	j := newJob(t, spec{ranks: 4, args: "-level dma=1 -logfile " + dir + "/%", options: []Option{DiagnoseRanks("3,0-1")}})
	for rank, rt := range j.ranks {
		check(t, rt.Wait(bg, rt.Copy(bg, j.zeros((rank+1)%4, 8), j.zeros(rank, 8))))
	}
	files := must(filepath.Glob(dir + "/*"))
	if want := []string{dir + "/0", dir + "/1", dir + "/3"}; !slices.Equal(files, want) {
		t.Fatalf("the logs are %v, want %v", files, want)
	}
	for _, file := range files {
		wantPhrases(t, string(must(os.ReadFile(file))), " started ", " completed ")
	}
}

func TestRankFilterThatNamesNobody(t *testing.T) {
	j := newJob(t, spec{ranks: 2, args: "-wd:diagnose 2-9"})
	check(t, errors.Join(j.close()...))
	if said := j.stderr.String(); strings.Count(said, "-wd:diagnose names no rank") != 1 {
		t.Errorf("want one warning, got %q", said)
	}
}
