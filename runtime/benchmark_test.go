package runtime

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/oteltest"
)

// BenchmarkTracingCost times 7,200 B copies over TCP in a job that exports traces and metrics as it would by default,
// and in one that does not.
func BenchmarkTracingCost(b *testing.B) {
	benchmarkCost(b, func() string {
		b.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", oteltest.NewCollector(b).URL)
		return ""
	})
}

// BenchmarkJournalCost times the same copies with and without -wd:journal. It measures the cost to each copy.
// bench/journal.sh also measures the write that comes once a second.
func BenchmarkJournalCost(b *testing.B) {
	benchmarkCost(b, func() string { return "-wd:journal " + b.TempDir() })
}

// benchmarkCost starts a plain job, and then a job with the flags that prepare returns. The two jobs take short turns,
// so that other load on the machine affects both alike. "%cost" is the median over the pairs of turns.
func benchmarkCost(b *testing.B, prepare func() string) {
	const window, turnWindows = 64, 64
	var turns [2]func() time.Duration
	b.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "")
	for i, j := range []*job{newJob(b, spec{ranks: 2, nodes: 2}), newJob(b, spec{ranks: 2, nodes: 2, args: prepare()})} {
		rt, dst, src, events := j.ranks[0], j.zeros(1, 7200), j.zeros(0, 7200), make([]Event, window)
		turns[i] = func() time.Duration {
			began := time.Now()
			for range turnWindows {
				for k := range events {
					events[k] = rt.Copy(bg, dst, src)
				}
				check(b, rt.Wait(bg, events...))
			}
			return time.Since(began)
		}
	}
	var costs []float64
	for first := 0; b.Loop(); first = 1 - first {
		var took [2]time.Duration
		took[first] = turns[first]()
		took[1-first] = turns[1-first]()
		costs = append(costs, 100*(took[1].Seconds()/took[0].Seconds()-1))
	}
	slices.Sort(costs)
	b.ReportMetric(costs[len(costs)/2], "%cost")
}

// BenchmarkMappedCopy times windows of small copies to another rank of the machine.
func BenchmarkMappedCopy(b *testing.B) {
	for _, c := range []struct{ bytes, window int }{{8, 64}, {7200, 1}} {
		j := newJob(b, spec{ranks: 2})
		rt, dst, src, events := j.ranks[0], j.zeros(1, c.bytes), j.filled(0, 1, c.bytes), make([]Event, c.window)
		plan := must(rt.PlanCopy(dst, src))
		run := func(name string, submit func()) {
			b.Run(fmt.Sprintf("%d/%s", c.bytes, name), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					submit()
					if err := rt.Wait(bg, events...); err != nil {
						b.Fatal(err)
					}
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*c.window), "ns/copy")
			})
		}
		run("plain", func() {
			for i := range events {
				events[i] = rt.Copy(bg, dst, src)
			}
		})
		run("planned", func() {
			for i := range events {
				events[i] = plan.Start(bg)
			}
		})
	}
}

func BenchmarkSignalRoundTrip(b *testing.B) {
	for i, network := range []string{"shm", "tcp"} {
		b.Run(network, func(b *testing.B) {
			j := newJob(b, spec{ranks: 2, nodes: i + 1})
			counters := []Counter{j.counter(0, 1), j.counter(1, 0)}
			in := []dma.Region{j.zeros(0, 8), j.zeros(1, 8)}
			b.ResetTimer()
			j.all(func(rt *Runtime) (err error) {
				rank, peer, out := rt.Rank(), 1-rt.Rank(), j.zeros(rt.Rank(), 8)
				for trip := 1; trip <= b.N && err == nil; trip++ {
					if rank == 0 {
						rt.Copy(bg, in[peer], out, Signal(counters[peer]))
					}
					err = rt.Wait(bg, rt.Reached(bg, counters[rank], uint64(trip)))
					if rank == 1 {
						rt.Copy(bg, in[peer], out, Signal(counters[peer]))
					}
				}
				return err
			})
		})
	}
}
