package runtime

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/sluice/sluice/internal/cli/report"
	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

// wantLines closes a job, which must have printed exactly one line for each phrase, in order.
func (j *job) wantLines(phrases ...string) {
	j.t.Helper()
	check(j.t, errors.Join(j.close()...))
	lines := strings.FieldsFunc(j.stderr.String(), func(c rune) bool { return c == '\n' })
	for i := range max(len(lines), len(phrases)) {
		if len(lines) != len(phrases) || !strings.Contains(lines[i], phrases[i]) {
			j.t.Fatalf("want lines with %q:\n%s", phrases, j.stderr.String())
		}
	}
}

// copyBetween starts a copy that the source's rank requests. finish waits for it, and checks its bytes.
func (j *job) copyBetween(from, to, bytes int) (copied Event, finish func()) {
	rt, dst := j.ranks[from], j.zeros(to, bytes)
	copied = rt.Copy(bg, dst, j.filled(from, 1, bytes))
	return copied, func() {
		j.t.Helper()
		check(j.t, rt.Wait(bg, copied))
		j.want(dst, testenv.Noise(1, bytes))
	}
}

func (j *job) copyAndWait(from, to, bytes int) {
	j.t.Helper()
	_, finish := j.copyBetween(from, to, bytes)
	finish()
}

func TestResetThatHealsBetweenTwoSamplesGetsTwoNotices(t *testing.T) {
	// The lowest rank prints, whether or not it is an end. Large copies add a bulk connection each way.
	for _, c := range []struct {
		from, to int
		bytes    int
		back     string
	}{
		{0, 1, 8, "notice: the connection between ranks 0 and 1 is back in under a second, over sim"},
		{2, 1, 1 << 20, "notice: the connection between ranks 1 and 2 is back in under a second, over sim; 3 connections were lost in all"},
	} {
		simulate(t, spec{ranks: 3}, func(_ *testing.T, j *job) {
			j.copyAndWait(c.from, c.to, c.bytes)
			j.copyAndWait(c.to, c.from, c.bytes)
			j.data[1].Cut()
			j.copyAndWait(c.from, c.to, c.bytes)
			time.Sleep(2 * time.Minute)
			j.wantLines("lost a connection to rank", c.back)
		})
	}
}

func TestOutageThatEndsBeforeTheTimeoutOnlyWarns(t *testing.T) {
	// Under -wd:action warn it may end at any time. -wd:idle shows that the application is not blamed meanwhile.
	for args, outage := range map[string]time.Duration{"-wd:idle 5": 55 * time.Second, "-wd:action warn": 5 * time.Minute} {
		simulate(t, spec{ranks: 2, args: args}, func(t *testing.T, j *job) {
			j.copyAndWait(0, 1, 8)
			j.data[1].Refuse(true)
			j.data[1].Cut()
			copied, finish := j.copyBetween(0, 1, 8)
			if !pending(j.ranks[0], copied, outage) {
				t.Fatalf("the copy has ended:\n%s", j.stderr.String())
			}
			j.data[1].Refuse(false)
			finish()
			time.Sleep(time.Minute)
			const warning, cleared = "looks like link-failed", "no longer sees link-failed"
			j.wantLines("lost a connection", warning, warning, cleared, cleared, "is back after")
		})
	}
}

func TestOutageThatLastsIsAVerdictThatSaysWhatWasTried(t *testing.T) {
	for name, c := range map[string]struct {
		fault    func(j *job)
		cause    watchdog.Cause
		evidence string
	}{
		"refused":    {func(j *job) { j.data[1].Refuse(true); j.data[1].Cut() }, watchdog.LinkFailed, "connection refused"},
		"reset anew": {func(j *job) { j.data[1].Sever(0) }, watchdog.LinkFailed, "in a row before they delivered anything"},
		"swallowed":  {func(j *job) { j.data[1].Ignore(0) }, watchdog.LinkStalled, "reconnecting has not helped"},
		"unanswered": {func(j *job) { j.data[1].Hold(true) }, watchdog.LinkStalled, "the handshake has not ended"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, bytes := range []int{8, 1 << 20} {
				simulate(t, spec{ranks: 3, args: "-wd:action error"}, func(t *testing.T, j *job) {
					defer j.abandon()
					j.copyAndWait(0, 1, bytes)
					c.fault(j)
					began := time.Now()
					copied, _ := j.copyBetween(0, 1, bytes)
					verdict := verdictOf(t, j.ranks[0].Wait(bg, copied), c.cause)
					if took := time.Since(began); took < time.Minute || took > time.Minute+2*time.Second {
						t.Errorf("the verdict took %v", took)
					}
					wantCulprits(t, verdict, 0, 1)
					wantPhrases(t, verdict.String(), c.evidence)
					time.Sleep(time.Minute)
					wantOneReport(t, j, "culprit=0,1")
					wantNoPhrase(t, j.stderr.String(), "is back")
					if notices := strings.Count(j.stderr.String(), "notice:"); notices != 1 {
						t.Errorf("%d notices:\n%s", notices, j.stderr.String())
					}
				})
			}
		})
	}
}

func TestConnectionThatSwallowsBytesIsReplaced(t *testing.T) {
	for _, bytes := range []int{8, 1 << 20} {
		simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
			j.copyAndWait(0, 1, bytes)
			j.data[1].DropPackets()
			began := time.Now()
			j.copyAndWait(0, 1, bytes)
			// A large copy's bulk connection is replaced first, and the main one only when it is needed.
			if took := time.Since(began); took > 3500*time.Millisecond {
				t.Errorf("the copy took %v", took)
			}
			time.Sleep(5 * time.Second)
			wantPhrases(t, j.stderr.String(), "rank 0 lost a connection to rank 1", "its bytes have not arrived", "is back")
			check(t, errors.Join(j.close()...))
			wantNoPhrase(t, j.stderr.String(), "warning")
		})
	}
}

func TestIdleLinkThatKeepsBeingResetIsNoFault(t *testing.T) {
	simulate(t, spec{ranks: 2}, func(_ *testing.T, j *job) {
		j.copyAndWait(0, 1, 8)
		for range 2000 {
			time.Sleep(70 * time.Millisecond)
			j.data[1].Cut()
		}
		j.copyAndWait(0, 1, 8)
		time.Sleep(time.Minute)
		j.wantLines("lost a connection", "is back")
	})
}

func TestMetricsShowEachConnection(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	options := []Option{MeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))}
	simulate(t, spec{ranks: 2, options: options}, func(t *testing.T, j *job) {
		j.copyAndWait(0, 1, 1<<20)
		j.data[1].Cut()
		time.Sleep(time.Second) // While the bulk connection is down, a copy would use the main one.
		j.copyAndWait(0, 1, 1<<20)
		time.Sleep(2 * time.Second)
		var collected metricdata.ResourceMetrics
		check(t, reader.Collect(bg, &collected))
		values := map[string]int64{}
		for _, m := range collected.ScopeMetrics[0].Metrics {
			sum, _ := m.Data.(metricdata.Sum[int64])
			gauge, _ := m.Data.(metricdata.Gauge[int64])
			for _, point := range slices.Concat(sum.DataPoints, gauge.DataPoints) {
				values[m.Name+" "+point.Attributes.Encoded(attribute.DefaultEncoder())] = point.Value
			}
		}
		const (
			out = " sluice.connection=out1,sluice.interface=,sluice.network=sim,sluice.peer=1,sluice.rank=0"
			in  = " sluice.connection=in1,sluice.interface=,sluice.network=sim,sluice.peer=0,sluice.rank=1"
		)
		if sent := values["sluice.connection.sent"+out]; sent < 2<<20 || sent != values["sluice.connection.received"+in] ||
			values["sluice.connection.reconnections"+out] != 1 || values["sluice.connections"+in+",sluice.state=up"] != 1 {
			t.Errorf("the metrics are %v", values)
		}
		j.wantLines("lost a connection", "is back")
	})
}

func TestJournalHasTheNoticesAndDiagnosesAnOutage(t *testing.T) {
	folder := t.TempDir()
	simulate(t, spec{ranks: 2, args: "-wd:journal " + folder}, func(t *testing.T, j *job) {
		defer j.abandon()
		j.copyAndWait(0, 1, 8)
		j.data[1].Refuse(true)
		j.data[1].Cut()
		j.copyBetween(0, 1, 8)
		time.Sleep(20 * time.Second)
		synctest.Wait()
		summary := report.Summarize(must(journal.Read(must(journal.Find(folder))[0])))
		wantPhrases(t, summary.Text(), "sluice report: cause=link-failed culprit=0,1", "connection refused", "lost a connection to rank")
	})
}

func TestStoppedRankDrawsNoReconnection(t *testing.T) {
	simulate(t, spec{ranks: 2, adjust: victim(1)}, func(_ *testing.T, j *job) {
		j.copyAndWait(0, 1, 8)
		j.hold(1, true)
		_, finish := j.copyBetween(0, 1, 8)
		time.Sleep(8 * time.Second)
		// The watchdog is the first to run again.
		j.control[1].Hold(false)
		time.Sleep(200 * time.Millisecond)
		j.data[1].Hold(false)
		finish()
		time.Sleep(time.Minute)
		j.wantLines()
	})
}

func TestDeadRankIsReportedAtOnceAndWithNoNotice(t *testing.T) {
	simulate(t, spec{ranks: 4, args: "-wd:action error", adjust: victim(2)}, func(t *testing.T, j *job) {
		defer j.abandon()
		check(t, errors.Join(j.allToAll(1<<20, false)...))
		dst, src := j.zeros(2, 8), j.zeros(0, 8)
		j.kill(2)
		began := time.Now()
		verdictOf(t, j.ranks[0].Wait(bg, j.ranks[0].Copy(bg, dst, src)), watchdog.PeerLost)
		if took := time.Since(began); took > time.Second {
			t.Errorf("the verdict took %v", took)
		}
		time.Sleep(time.Minute)
		wantNoPhrase(t, j.stderr.String(), "notice")
	})
}

func TestResetsOfEveryLinkPrintFewLines(t *testing.T) {
	const ranks = 16
	simulate(t, spec{ranks: ranks}, func(t *testing.T, j *job) {
		for range 10 {
			check(t, errors.Join(j.allToAll(8, false)...))
			for _, data := range j.data {
				data.Cut()
			}
			time.Sleep(100 * time.Millisecond)
		}
		time.Sleep(time.Minute)
		check(t, errors.Join(j.close()...))
		if printed := j.stderr.String(); strings.Count(printed, "\n") > 10 || !strings.Contains(printed, "more connections were lost") {
			t.Errorf("the job printed:\n%s", printed)
		}
	})
}

// The reset comes before each write of Close in turn, including those that a rank makes just before it leaves.
func TestResetAtAnyStepOfCloseHeals(t *testing.T) {
	for writes, cut := 0, true; cut; writes++ {
		for target := range 3 {
			simulate(t, spec{ranks: 3}, func(t *testing.T, j *job) {
				check(t, errors.Join(j.allToAll(8, false)...))
				time.Sleep(time.Second)
				cut = false
				j.network.AfterWrites(writes, func() {
					cut = true
					j.data[target].Cut()
				})
				began := time.Now()
				check(t, errors.Join(j.close()...))
				if took, printed := time.Since(began), j.stderr.String(); took > time.Second || strings.Count(printed, "\n") != strings.Count(printed, "notice:") {
					t.Errorf("with rank %d cut after %d writes, Close took %v and printed:\n%s", target, writes, took, printed)
				}
			})
		}
	}
}
