package analyze

import (
	"bytes"
	"fmt"
	"io"
	goruntime "runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testing/testenv"
)

// manyCopies returns the lines of copies that complete. Each has a plan at its own address, which no record destroys.
func manyCopies(from, to int) io.Reader {
	var b bytes.Buffer
	for n := from; n < to; n++ {
		head, event := fmt.Sprintf("[0 - 7f00] %d.5 {2}", n+1), sample{number: n}.event()
		fmt.Fprintf(&b, "%s{xplan}: created: plan=0x%x domain=IS:<0>..<7>,dense srcs=1 dsts=1\n", head, n+1)
		for _, name := range stepNames[started:failed] {
			fmt.Fprintf(&b, "%s{dma}: dma request 0xa0 %s - plan=0x%x before=0 after=%x\n", head, name, n+1, event)
		}
	}
	return &b
}

func liveHeap() int64 {
	var stats goruntime.MemStats
	goruntime.GC()
	goruntime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// A heapWatcher counts what is written to it, and measures the heap once for each MiB.
type heapWatcher struct{ written, measured, peak int64 }

func (w *heapWatcher) Write(text []byte) (int, error) {
	if w.written >= w.measured {
		w.peak, w.measured = max(w.peak, liveHeap()), w.written+1<<20
	}
	w.written += int64(len(text))
	return len(text), nil
}

func TestListingStuckCopiesTakesLittleMemory(t *testing.T) {
	testenv.SkipUnderRace(t)
	const copies, bytesEach = 50_000, 200
	a := New()
	before := liveHeap()
	for n := range copies {
		line := fmt.Sprintf("[0 - 7f00] %d.5 {2}{dma}: dma request 0xa0 started - plan=0xb0 before=0 after=%x\n", n, sample{number: n}.event())
		if err := a.readLines(strings.NewReader(line)); err != nil {
			t.Fatal(err)
		}
	}
	r, err := a.Report(Job{})
	if err != nil {
		t.Fatal(err)
	}
	for form, write := range map[string]func(io.Writer) error{"JSON": r.WriteJSON, "text": func(w io.Writer) error { return r.WriteText(w, 0) }} {
		var w heapWatcher
		if err := write(&w); err != nil || w.written < 50*copies || w.peak-before > bytesEach*copies {
			t.Errorf("%d B of %s took %d B of heap for each of %d copies, want at most %d: %v", w.written, form, (w.peak-before)/copies, copies, bytesEach, err)
		}
	}
}

func TestMemoryDoesNotGrowWithFinishedCopies(t *testing.T) {
	testenv.SkipUnderRace(t)
	const warm, all = 3 * generationCopies, 9 * generationCopies
	a := read(t, strings.NewReader(frozenLog))
	heapAfter := func(from, to int) int64 {
		if err := a.Read("log", manyCopies(from, to)); err != nil {
			t.Fatal(err)
		}
		return liveHeap()
	}
	if before, after := heapAfter(0, warm), heapAfter(warm, all); after-before > all-warm {
		t.Errorf("the heap grew from %d to %d B, more than a byte for each copy", before, after)
	}
	if r := reportOf(t, a); r.Completed != all+1 || len(r.Stuck) != 1 || r.Stuck[0].Bytes == nil || r.Repeated != 0 {
		t.Errorf("want %d completed and one stuck, with its plan; got:\n%s", all+1, r.Text(5))
	}
}

func TestRepeatsOfForgottenCopies(t *testing.T) {
	testenv.SkipUnderRace(t)
	const copies = 2*generationCopies + 100
	data, _ := io.ReadAll(manyCopies(0, copies)) // A buffer never fails.
	log := string(data)
	starts := grep(" started ", log)
	for name, input := range map[string]string{"log, then starts": log + starts, "ends, starts, log": grep(" completed ", log) + starts + log} {
		if r := analyzed(t, input); r.Started != copies || r.Completed != copies || len(r.Stuck) != 0 {
			t.Errorf("%s: want %d healthy copies, got:\n%s", name, copies, r.Text(5))
		}
	}
}

func BenchmarkRead(b *testing.B) {
	realm := func(n int) string {
		return sample{rank: n % 16, number: n, src: n % 5, dst: n % 7, channel: 12, address: n % 100}.through(completed)
	}
	for _, c := range []struct {
		name string
		copy func(n int) string
	}{
		{"realm", realm},
		{"realm-tagged", func(n int) string { return prefixed(fmt.Sprintf("[1,%d]<stderr>: ", n%16), realm(n)) }},
		{"realm-grepped", func(n int) string { return prefixed("scratch/job-1234/logs/run_3.log:", grep("{dma}", realm(n))) }},
		{"sluice", func(n int) string {
			return fmt.Sprintf(`%[1]s{dma}: %[2]s started - src="rank 3 host" dst="rank 4 host" bytes=7200 label=tile
%[1]s{xplan}: plan for %[2]s method=stream src="offset 0, 7200 B" dst="offset 0, 7200 B"
%[1]s{dma}: %[2]s completed - path=tcp
`, fmt.Sprintf("[%d - 4711] %11.6f {2}", n%8, float64(n)/1e4), fmt.Sprintf("dma request %d:%d", n%8, n))
		}},
		{"other-output", func(n int) string {
			return fmt.Sprintf("iteration %d: residual 1.25e-07 after 12 sweeps on the GPU, time step 0.003, energy 17.2\n", n)
		}},
	} {
		b.Run(c.name, func(b *testing.B) {
			var log bytes.Buffer
			for n := 0; log.Len() < 48<<20; n++ {
				log.WriteString(c.copy(n))
			}
			b.SetBytes(int64(log.Len()))
			start := cpuTime(b)
			for b.Loop() {
				if r := reportOf(b, read(b, bytes.NewReader(log.Bytes()))); len(r.Stuck) > 0 || r.Unreadable > 0 || r.Repeated > 0 {
					b.Fatal(r.Text(5))
				}
			}
			b.ReportMetric(float64(b.N*log.Len())/1e6/(cpuTime(b)-start).Seconds(), "MB/cpu-s")
		})
	}
}

// cpuTime returns the process's CPU time, which other load on the host does not distort.
func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
