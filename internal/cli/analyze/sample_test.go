package analyze

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
)

// A sample is a made-up copy, which can write its records in Realm's format.
type sample struct {
	rank, number int
	src, dst     int
	channel      int
	before       uint64
	address      int // The address of its plan.
}

func (s sample) event() uint64 { return 1<<63 | uint64(s.rank)<<47 | uint64(s.number)<<20 | 1 }
func (s sample) after() string { return fmt.Sprintf("%x", s.event()) }

// through returns the copy's records up to and including a step.
func (s sample) through(last step) string {
	var b strings.Builder
	micros := s.number * 100
	record := func(category, format string, args ...any) {
		micros++
		fmt.Fprintf(&b, "[%d - 7fab12cd%04x] %4d.%06d {2}{%s}: %s\n", s.rank, s.rank, micros/1e6, micros%1e6, category, fmt.Sprintf(format, args...))
	}
	instance := func(rank int) uint64 { return 1<<62 | uint64(rank)<<46 | 5 }
	port := func(rank int) string {
		return fmt.Sprintf("[inst(%x:(1e%04x0000000002:GPU_FB_MEM),0+1)]", instance(rank), rank)
	}
	plan := fmt.Sprintf("plan=0x55e0%08x", s.address)
	record("xplan", "created: %s domain=IS:<-2,0>..<17,9>,dense srcs=1 dsts=1", plan)
	record("xplan", "created: %s srcs[0]=field(1, inst=%x, size=16)", plan, instance(s.src))
	record("xplan", "created: %s dsts[0]=field(1, inst=%x, size=16)", plan, instance(s.dst))
	record("xplan", "analysis: %s dim_order=[0, 1] xds=1 ibs=0", plan)
	record("xplan", "analysis: %s xds[0]: target=%d inputs=%s outputs=%s channel=%d", plan, s.src, port(s.src), port(s.dst), s.channel)
	for _, name := range stepNames[:last+1] {
		record("dma", "dma request 0x55e1000000a0 %s - %s before=%x after=%x", name, plan, s.before, s.event())
	}
	if last == completed {
		record("xplan", "destroyed: %s", plan)
	}
	return b.String()
}

// In frozenLog, one copy completes, a remote write that reuses its plan's address gets stuck, and a third copy waits
// for the stuck one.
var (
	finished  = sample{rank: 3, number: 1, src: 0, dst: 1, channel: 9}
	frozen    = sample{rank: 3, number: 2, src: 5, dst: 14, channel: 12}
	dependent = sample{rank: 3, number: 3, src: 14, dst: 2, channel: 12, before: frozen.event(), address: 1}
	frozenLog = finished.through(completed) + frozen.through(started) + dependent.through(created)
)

func checkFrozen(t *testing.T, r *result) {
	t.Helper()
	stuck := "after=" + frozen.after() + " (requested by rank 3), rank 5 GPU_FB_MEM -> rank 14 GPU_FB_MEM, 20x10 x 16 B = 3200 B, remote write (channel 12)"
	if r.Started != 2 || r.Completed != 1 || len(r.Stuck) != 1 || !strings.HasPrefix(r.Stuck[0].String(), stuck) ||
		len(r.Waiting) != 1 || r.Waiting[0].WaitsOn != frozen.after() || r.Unreadable != 0 {
		t.Errorf("want 2 started, 1 completed, 1 waiting and %s; got:\n%s", stuck, r.Text(0))
	}
}

func read(tb testing.TB, r io.Reader) *Analyzer {
	tb.Helper()
	a := New()
	if err := a.Read("log", r); err != nil {
		tb.Fatal(err)
	}
	return a
}

// A result is a report, with the lists of copies decoded from its JSON.
type result struct {
	*Report
	Stuck, Waiting []Copy
}

func (r *result) Text(limit int) string {
	var text strings.Builder
	_ = r.WriteText(&text, limit) // A strings.Builder never fails.
	return text.String()
}

func reportOf(tb testing.TB, a *Analyzer) *result {
	tb.Helper()
	report, err := a.Report(Job{})
	if err != nil {
		tb.Fatal(err)
	}
	var text bytes.Buffer
	var decoded result
	if err := errors.Join(report.WriteJSON(&text), json.Unmarshal(text.Bytes(), &decoded)); err != nil {
		tb.Fatal(err)
	}
	return &result{Report: report, Stuck: decoded.Stuck, Waiting: decoded.Waiting}
}

func analyzed(tb testing.TB, log string) *result {
	tb.Helper()
	return reportOf(tb, read(tb, strings.NewReader(log)))
}

func eachLine(log string, change func(line string) string) string {
	var b strings.Builder
	for line := range strings.Lines(log) {
		b.WriteString(change(line))
	}
	return b.String()
}

func prefixed(prefix, log string) string {
	return eachLine(log, func(line string) string { return prefix + line })
}

func grep(word, log string) string {
	return strings.Join(slices.DeleteFunc(slices.Collect(strings.Lines(log)), func(line string) bool { return !strings.Contains(line, word) }), "")
}

func checkContains(t *testing.T, r *result, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if text := r.Text(0); !strings.Contains(text, phrase) {
			t.Errorf("the report lacks %q:\n%s", phrase, text)
		}
	}
}

// sluiceLog is in Sluice's format: a copy completes, one is canceled, one gets a
// verdict, and one never ends.
const sluiceLog = `[1 - 40]    0.100000 {2}{dma}: dma request 1:1 started - src="rank 1 host" dst="rank 2 host" bytes=8 label=""
[1 - 40]    0.100010 {2}{dma}: dma request 1:1 completed - path=tcp
[1 - 40]    0.100020 {2}{dma}: dma request 1:2 started - src="rank 1 host" dst="rank 2 host" bytes=8 label=x
[1 - 40]    0.100030 {2}{dma}: dma request 1:2 failed - error=canceled
[1 - 40]    0.200000 {2}{dma}: dma request 1:3 started - src="rank 0 gpu1" dst="rank 2 host" bytes=64 label="a \"b\""
[1 - 40]    0.200010 {2}{xplan}: plan for dma request 1:3 method=request src="offset 0, 64 B" dst="offset 0, 64 B"
[0 - 39]    0.200020 {2}{xplan}: plan for dma request 1:3 method=stream src="offset 0, 64 B" dst="offset 0, 64 B"
[1 - 40]    0.300000 {2}{dma}: dma request 1:4 started - src="rank 2 host" dst="rank 3 host" bytes=16 label=y
[1 - 40]    0.900000 {2}{dma}: dma request 1:3 failed - error="peer-lost: rank 2"
`
