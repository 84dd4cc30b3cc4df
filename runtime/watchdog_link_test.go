package runtime

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/watchdog"
)

func TestChecksumsDoNotHideASlowLinksProgress(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-wd:timeout 5 -gex:cksum 1"}, func(_ *testing.T, j *job) {
		rt, dst := j.ranks[0], j.zeros(1, 30_000)
		j.data[1].Ration(0)
		for copied := rt.Copy(bg, dst, j.filled(0, 1, 30_000)); pending(rt, copied, time.Second); {
			j.data[1].Ration(1000)
		}
		j.data[1].Ration(-1)
		j.want(dst, noise(1, 30_000))
	})
}

func TestIdleLimitDoesNotBlameTheApplicationForALink(t *testing.T) {
	simulate(t, spec{ranks: 3, args: "-wd:idle 5 -wd:action error"}, func(t *testing.T, j *job) {
		defer j.abandon()
		j.data[1].Ignore(0)
		rt := j.ranks[0]
		wantCulprits(t, verdictOf(t, rt.Wait(bg, rt.Copy(bg, j.zeros(1, 8), j.zeros(0, 8))), watchdog.LinkStalled), 0, 1)
		// A link that has had its verdict excuses the application no longer.
		wantCulprits(t, verdictOf(t, j.ranks[2].Wait(bg, j.ranks[2].NewUserEvent("").Event()), watchdog.AppStalled), 2)
	})
}

func TestStalledLinkThatBreaksHasNotCleared(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-wd:action error"}, func(t *testing.T, j *job) {
		defer j.abandon()
		j.data[1].Ignore(0)
		rt := j.ranks[0]
		copied := rt.Copy(bg, j.zeros(1, 8), j.zeros(0, 8))
		time.Sleep(20 * time.Second)
		j.data[1].Sever(0)
		verdictOf(t, rt.Wait(bg, copied), watchdog.LinkFailed)
		if said := j.stderr.String(); !strings.HasPrefix(said, "sluice: warning:") || strings.Contains(said, "cleared") {
			t.Errorf("want a warning that does not clear:\n%s", said)
		}
	})
}

func TestCloseGoesAroundACutLink(t *testing.T) {
	for far := 1; far < 4; far++ {
		simulate(t, spec{ranks: 4, args: "-wd:action error"}, func(t *testing.T, j *job) {
			defer j.abandon()
			j.data[far].Sever(0)
			rt, other := j.ranks[0], j.ranks[1+far%3]
			src, dst := j.filled(0, 1, 8), j.zeros(other.Rank(), 8)
			verdictOf(t, rt.Wait(bg, rt.Copy(bg, j.zeros(far, 8), src)), watchdog.LinkFailed)
			verdictOf(t, errors.Join(j.each(func(rank int) error {
				if rank != 0 {
					time.Sleep(time.Minute)
				}
				if rank == other.Rank() {
					if err := other.Wait(bg, other.Copy(bg, dst, src)); err != nil {
						t.Errorf("rank 0 left before the others had called Close: %v", err)
					}
				}
				return j.ranks[rank].Close()
			})...), watchdog.LinkFailed)
			wantOneReport(t, j, fmt.Sprint("cause=link-failed culprit=0,", far))
		})
	}
}
