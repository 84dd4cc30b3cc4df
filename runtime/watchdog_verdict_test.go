package runtime

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

func wantCulprits(t *testing.T, report *watchdog.Report, culprits ...int) {
	t.Helper()
	if fmt.Sprint(report.Culprits) != fmt.Sprint(culprits) || report.Rerun != "" {
		t.Errorf("want culprits %v and no rerun advice:\n%v", culprits, report)
	}
}

func wantOneReport(t *testing.T, j *job, firstLine string) {
	t.Helper()
	synctest.Wait()
	if said := j.stderr.String(); strings.Count(said, "sluice watchdog:") != 1 || !strings.Contains(said, firstLine+"\n") {
		t.Errorf("want one report that opens with %q:\n%s", firstLine, said)
	}
}

func TestRanksThatEndAfterAnEvictionLeaveItsReportAlone(t *testing.T) {
	for name, ending := range map[string][]int{"the evicted rank": {2}, "the others": {0, 1}} {
		t.Run(name, func(t *testing.T) {
			file := filepath.Join(t.TempDir(), "report.json")
			simulate(t, spec{ranks: 3, args: "-wd:action error -wd:idle 5 -wd:report " + file}, func(t *testing.T, j *job) {
				defer j.abandon()
				wantCulprits(t, verdictOf(t, j.ranks[0].Wait(bg, j.ranks[2].NewUserEvent("never").Event()), watchdog.AppStalled), 2)
				time.Sleep(time.Second)
				check(t, errors.Join(j.each(func(rank int) error {
					if slices.Contains(ending, rank) {
						verdictOf(t, j.ranks[rank].Close(), watchdog.AppStalled)
					}
					return nil
				})...))
				time.Sleep(5 * time.Second)
				wantOneReport(t, j, "sluice watchdog: cause=app-stalled culprit=2")
				wantPhrases(t, j.stderr.String(), "peer-lost", "which follows from an earlier verdict")
				wantPhrases(t, string(must(os.ReadFile(file))), `"cause": "app-stalled"`)
			})
		})
	}
}

func TestIdleJobHearsOfAnyLostRank(t *testing.T) {
	for lost := range 5 {
		simulate(t, spec{ranks: 5, adjust: victim(lost)}, func(t *testing.T, j *job) {
			defer j.abandon()
			time.Sleep(time.Minute)
			j.kill(lost)
			time.Sleep(2 * time.Second)
			wantOneReport(t, j, fmt.Sprintf("sluice watchdog: cause=peer-lost culprit=%d", lost))
			time.Sleep(time.Second)
			if len(j.exits) != 4 {
				t.Errorf("%d of the 4 other ranks exited", len(j.exits))
			}
		})
	}
}

func TestLostEndOfAThirdPartyCopy(t *testing.T) {
	for lost, name := range []string{"source", "destination"} {
		t.Run(name, func(t *testing.T) {
			simulate(t, spec{ranks: 4, args: "-wd:action error", adjust: victim(lost)}, func(t *testing.T, j *job) {
				defer j.abandon()
				check(t, errors.Join(j.allToAll(8, false)...))
				rt, src, dst := j.ranks[2], j.filled(0, 1, 1<<20), j.zeros(1, 1<<20)
				j.data[1].Hold(true)
				ctx := trace.ContextWithSpanContext(bg, trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{0xab}}))
				copied := rt.Copy(ctx, dst, src, Label("halo"))
				dependent := j.ranks[3].Merge(bg, copied)
				time.Sleep(time.Second)
				j.kill(lost)

				err := rt.Wait(bg, copied)
				wantPhrases(t, err.Error(), fmt.Sprintf(`"halo" (requested by rank 2), rank 0 host -> rank 1 host: peer-lost: rank %d`, lost))
				report := verdictOf(t, err, watchdog.PeerLost)
				wantCulprits(t, report, lost)
				wantPhrases(t, report.String(), `oldest stuck: copy 2:`, `"halo"`, "trace ab00")
				verdictOf(t, j.ranks[3].Wait(bg, dependent), watchdog.PeerLost)

				// A dead source's bytes are still in the destination's socket, which it must not read.
				check(t, rt.Wait(bg, MemorySafe(err)))
				j.store(dst, noise(2, 1<<20))
				j.data[1].Hold(false)
				time.Sleep(time.Second)
				j.want(dst, noise(2, 1<<20))

				// What needs the lost rank fails at once, and the rest goes on.
				verdictOf(t, rt.Wait(bg, rt.Copy(bg, dst, src)), watchdog.PeerLost)
				verdictOf(t, rt.World().Barrier(bg), watchdog.PeerLost)
				check(t, rt.Wait(bg, rt.Copy(bg, j.zeros(3, 8), j.zeros(1-lost, 8))))
				wantOneReport(t, j, fmt.Sprintf("cause=peer-lost culprit=%d", lost))
			})
		})
	}
}

func TestStalledRankWarnsAndThenFails(t *testing.T) {
	simulate(t, spec{ranks: 3, args: "-wd:action error", adjust: victim(1)}, func(t *testing.T, j *job) {
		defer j.abandon()
		check(t, errors.Join(j.allToAll(8, false)...))
		rt, src := j.ranks[0], j.filled(0, 1, 3<<20)
		begun, queued := j.zeros(1, 3<<20), j.zeros(1, 3<<20)
		j.hold(1, true)
		began := time.Now()
		first, second := rt.Copy(bg, begun, src), rt.Copy(bg, queued, src)
		time.Sleep(12 * time.Second)
		if said := j.stderr.String(); !strings.HasPrefix(said, "sluice: warning:") || !strings.Contains(said, "rank 1 does not answer") {
			t.Errorf("want a warning, got:\n%s", said)
		}

		err := rt.Wait(bg, first)
		wantCulprits(t, verdictOf(t, err, watchdog.PeerStalled), 1)
		if took := time.Since(began); took < time.Minute || took > 62*time.Second {
			t.Errorf("the verdict came after %v", took)
		}
		wantOneReport(t, j, "sluice watchdog: cause=peer-stalled culprit=1")
		if both := rt.Wait(bg, second, first); MemorySafe(both) != (Event{}) || rt.Stats().Pool.InUse != 0 {
			t.Errorf("copies streamed to a rank that is out of the job should hold nothing: %v", both)
		}

		j.hold(1, false)
		time.Sleep(time.Second)
		j.want(queued, make([]byte, 3<<20))
		j.want(span(begun, 1<<20, 3<<20), make([]byte, 2<<20))
	})
}

func TestPauseThatHealsIsNoVerdict(t *testing.T) {
	for args, pause := range map[string]time.Duration{"": 30 * time.Second, "-wd:action warn": 5 * time.Minute} {
		simulate(t, spec{ranks: 2, args: args, adjust: victim(1)}, func(t *testing.T, j *job) {
			rt, dst := j.ranks[0], j.zeros(1, 8)
			j.hold(1, true)
			copied := rt.Copy(bg, dst, j.filled(0, 1, 8))
			time.Sleep(pause)
			j.hold(1, false)
			check(t, rt.Wait(bg, copied))
			time.Sleep(time.Second)
			check(t, errors.Join(j.close()...))
			if said := j.stderr.String(); strings.Count(said, "\n") != 2 {
				t.Errorf("want a warning and its end:\n%s", said)
			}
			wantPhrases(t, j.stderr.String(), "sluice: warning:", "sluice: cleared:")
		})
	}
}

func TestSlowCopyRaisesNoAlarm(t *testing.T) {
	// The link holds a whole copy, so its sender sees no progress at all.
	for _, linkBytes := range []int{1000, 1 << 20} {
		simulate(t, spec{ranks: 3, args: "-wd:timeout 5", simBytes: linkBytes}, func(t *testing.T, j *job) {
			check(t, errors.Join(j.allToAll(8, false)...))
			rt, src, dst := j.ranks[2], j.filled(0, 1, 50_000), j.zeros(1, 50_000)
			j.data[1].Ration(0)
			all := rt.Merge(bg, rt.Copy(bg, dst, src), rt.Copy(bg, j.zeros(1, 8), j.zeros(0, 8)))
			seconds := 0
			for ; pending(rt, all, time.Second); seconds++ {
				j.data[1].Ration(1000)
			}
			if j.data[1].Ration(-1); seconds < 50 {
				t.Errorf("the copy took only %d s", seconds)
			}
			j.want(dst, noise(1, 50_000))
		})
	}
}

func TestDataThatNeverArrivesIsALinkStall(t *testing.T) {
	for _, connected := range []bool{true, false} {
		simulate(t, spec{ranks: 3, args: "-wd:action error"}, func(t *testing.T, j *job) {
			defer j.abandon()
			if connected {
				check(t, errors.Join(j.allToAll(8, false)...))
			}
			j.data[1].Hold(true)
			rt := j.ranks[2]
			wantCulprits(t, verdictOf(t, rt.Wait(bg, rt.Copy(bg, j.zeros(1, 8), j.zeros(0, 8))), watchdog.LinkStalled), 0, 1)
			check(t, rt.Wait(bg, rt.Copy(bg, j.zeros(2, 8), j.zeros(0, 8))))
		})
	}
}

func TestBrokenLinkBetweenLiveRanks(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-wd:action error"}, func(t *testing.T, j *job) {
		check(t, errors.Join(j.allToAll(8, false)...))
		j.data[1].Cut()
		rt, began := j.ranks[0], time.Now()
		wantCulprits(t, verdictOf(t, rt.Wait(bg, rt.Copy(bg, j.zeros(1, 8), j.zeros(0, 8))), watchdog.LinkFailed), 0, 1)
		if took := time.Since(began); took > 2*time.Second {
			t.Errorf("the verdict took %v", took)
		}
		for _, err := range j.close() {
			verdictOf(t, err, watchdog.LinkFailed)
		}
	})
}

func TestGPUThatNeverFinishesIsNotASilentHang(t *testing.T) {
	j, gpus := gpuJob(t, 1, "-wd:timeout 200ms -wd:action error")
	rt, src, dst := j.ranks[0], j.onGPU(0, 8), j.zeros(0, 8)
	gpus[0].Pause()
	err := rt.Wait(bg, rt.Copy(bg, dst, src))
	wantPhrases(t, verdictOf(t, err, watchdog.GPUStalled).String(), "no copy from it finishes")
	if !pending(rt, MemorySafe(err), 20*time.Millisecond) {
		t.Error("memory was called safe while the GPU could still write it")
	}
	gpus[0].Resume()
	check(t, rt.Wait(bg, MemorySafe(err)))
	j.close()
}

func TestReportComesThoughItsFirstChoiceOfReporterIsStopped(t *testing.T) {
	both := func(rank int, env *environment) { victim(0)(rank, env); victim(3)(rank, env) }
	simulate(t, spec{ranks: 5, adjust: both}, func(t *testing.T, j *job) {
		defer j.abandon()
		time.Sleep(time.Second)
		j.hold(0, true)
		j.kill(3)
		time.Sleep(2 * time.Second)
		wantOneReport(t, j, "sluice watchdog: cause=peer-lost culprit=3")
		wantPhrases(t, j.stderr.String(), "no answer in time from rank 0")
		time.Sleep(3 * time.Second)
	})
}

func TestRankThatHearsFromNobodyReportsAloneAndSaysSo(t *testing.T) {
	simulate(t, spec{ranks: 3, args: "-gex:reclaim 0 -gex:obcount 1"}, func(t *testing.T, j *job) {
		defer j.abandon()
		rt, src := j.ranks[2], j.zeros(2, 8)
		check(t, rt.Wait(bg, rt.Copy(bg, j.zeros(0, 8), src)))
		j.control[2].Hold(true)
		began := time.Now()
		report := verdictOf(t, rt.Wait(bg, rt.Copy(bg, j.zeros(1, 8), src)), watchdog.OBCount)
		if took := time.Since(began); took < 2*time.Second || took > 4*time.Second {
			t.Errorf("it gave up on the others after %v", took)
		}
		wantPhrases(t, report.String(), "no answer in time from ranks 0-1", "rerun with: -gex:obcount 2")
	})
}

type blockedWriter chan struct{}

func (w blockedWriter) Write([]byte) (int, error) {
	<-w
	return 0, os.ErrClosed
}

func TestVerdictAndExitComeThoughStderrIsBlocked(t *testing.T) {
	testenv.Bubble(t, func(t *testing.T) {
		blocked := make(blockedWriter)
		defer close(blocked)
		j := newJob(t, spec{ranks: 3, nodes: 3, simBytes: 4096, args: "-gex:reclaim 0 -gex:obcount 1", adjust: func(_ int, env *environment) { env.stderr = blocked }})
		verdictOf(t, errors.Join(j.allToAll(8, false)...), watchdog.OBCount)
		j.close()
		if time.Sleep(3 * time.Second); len(j.exits) != 3 {
			t.Errorf("%d of 3 ranks exited", len(j.exits))
		}
	})
}

func TestFreezeHoldsTheRanksBeforeAnythingFails(t *testing.T) {
	testenv.Bubble(t, func(t *testing.T) {
		stopped, resume := make(chan int, 2), make(chan struct{})
		j := newJob(t, spec{ranks: 2, nodes: 2, simBytes: 4096, args: "-wd:action freeze", adjust: func(rank int, env *environment) {
			env.stop = func() { stopped <- rank; <-resume }
		}})
		check(t, errors.Join(j.allToAll(8, false)...))
		j.data[1].Cut()
		copied := j.ranks[0].Copy(bg, j.zeros(1, 8), j.zeros(0, 8))
		if !pending(j.ranks[0], copied, time.Minute) || len(stopped) != 2 || len(j.exits) != 0 {
			t.Errorf("%d ranks stopped and %d exited", len(stopped), len(j.exits))
		}
		close(resume)
		verdictOf(t, j.ranks[0].Wait(bg, copied), watchdog.LinkFailed)
		if j.close(); <-j.exits+<-j.exits != 2*70 {
			t.Error("the ranks did not exit with 70 once continued")
		}
	})
}

func TestReportFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "report.json")
	for _, file := range []string{path, filepath.Join(path, "not a folder")} {
		simulate(t, spec{ranks: 3, args: "-gex:reclaim 0 -gex:obcount 1 -wd:action error -wd:report '" + file + "'"}, func(t *testing.T, j *job) {
			want := verdictOf(t, errors.Join(j.allToAll(8, false)...), watchdog.OBCount)
			check(t, errors.Join(j.close()...))
			if file != path {
				wantPhrases(t, j.stderr.String(), "cannot write -wd:report")
				return
			}
			var got watchdog.Report
			if check(t, json.Unmarshal(must(os.ReadFile(path)), &got)); got.String() != want.String() || got.Version != 1 {
				t.Errorf("the file holds %+v", got)
			}
		})
	}
}
