package analyze

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

// realmLogs is a folder beside the module, with logs that Realm itself wrote.
const realmLogs = "../../../../shared/realm-logs"

func TestRealmsOwnLogs(t *testing.T) {
	if _, err := os.Stat(realmLogs); err != nil {
		testenv.Missing(t, "this test needs Realm's logs: %v", err)
	}
	// The copy that was created first started last, so it is listed last.
	stopped := []string{"8000001000400004 by 0: 1->2", "8000001000500004 by 0: 1->2", "8000001000300004 by 0: 1->2"}
	for _, c := range []struct {
		folders            []string
		started, completed int64
		stuck, says        []string
		advised            bool
	}{
		{[]string{"healthy"}, 54, 54, nil, []string{"nothing stuck"}, false},
		{[]string{"frozen-per-rank"}, 80, 77, stopped, []string{"Look at rank 1 first", "2x32x16 x 20 B", "memcpy"}, false},
		{[]string{"frozen-tagged"}, 80, 77, stopped, []string{"Look at rank 1 first"}, false},
		{[]string{"frozen-per-rank", "frozen-tagged"}, 80, 77, stopped, []string{"repeated"}, false},
		{[]string{"gpu-grepped"}, 1, 0, []string{"8001001000a00132 by 2: 1->11"}, []string{"64x16 x 4 B", "remote write", "GPU_FB_MEM"}, true},
	} {
		t.Run(fmt.Sprint(c.folders), func(t *testing.T) {
			a := New()
			for _, folder := range c.folders {
				if err := a.ReadPath(filepath.Join(realmLogs, folder)); err != nil {
					t.Fatal(err)
				}
			}
			r := reportOf(t, a)
			var stuck []string
			for _, c := range r.Stuck {
				stuck = append(stuck, fmt.Sprintf("%s by %d: %d->%d", c.After, c.Rank, *c.SrcRank, *c.DstRank))
			}
			if r.Started != c.started || r.Completed != c.completed || !slices.Equal(stuck, c.stuck) ||
				r.Unreadable != 0 || len(r.Waiting) != 0 || (r.Advice != nil) != c.advised {
				t.Errorf("want %+v, got:\n%s", c, r.Text(0))
			}
			checkContains(t, r, c.says...)
		})
	}
}
