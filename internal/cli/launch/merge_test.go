package launch

import (
	"bytes"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

// A mergerTest is a merger with two pipes, to which the test writes as the ranks would.
type mergerTest struct {
	*testing.T
	merger *merger
	out    bytes.Buffer // The merger's mutex guards it.
	ranks  []*os.File
	relays sync.WaitGroup
}

func startMergerTest(t *testing.T, lineBytes int, periods timing) *mergerTest {
	m := &mergerTest{T: t}
	m.merger = &merger{out: &m.out, timing: periods, lineBytes: lineBytes}
	for range 2 {
		pipe, end, err := newRankPipe()
		testenv.Check(t, err)
		m.ranks = append(m.ranks, end)
		m.relays.Go(func() { m.merger.relay(pipe) })
	}
	return m
}

// print returns once the rank's relay has read the text.
func (m *mergerTest) print(rank int, text string) {
	m.Helper()
	_, _ = m.ranks[rank].WriteString(text)
	eventually(m.T, "the relay reads", func() bool {
		unread, err := unix.IoctlGetUint32(int(m.ranks[rank].Fd()), unix.TIOCINQ)
		return unread == 0 && err == nil
	})
}

func (m *mergerTest) shows(text string) {
	m.Helper()
	eventually(m.T, "the output is "+text, func() bool {
		m.merger.mu.Lock()
		defer m.merger.mu.Unlock()
		return m.out.String() == text
	})
}

func (m *mergerTest) end() string {
	closeAll(m.ranks...)
	m.relays.Wait()
	return m.out.String()
}

func TestOtherRanksWaitForAnUnfinishedLine(t *testing.T) {
	m := startMergerTest(t, 100, timing{Unfinished: 1, LongLine: never})
	m.print(0, "loading...")
	m.shows("loading...")
	m.print(1, "one\n")
	m.print(1, "two\n")
	m.print(0, "done\n")
	m.shows("loading...done\none\ntwo\n")
	m.end()
}

func TestUnfinishedLineDoesNotBlockOtherRanks(t *testing.T) {
	for name, c := range map[string]struct {
		periods     timing
		text, shown string
	}{
		"for long":           {timing{Unfinished: 1, LongLine: brief}, "one\n", "one\n"},
		"with a full buffer": {timing{Unfinished: 1, LongLine: never}, strings.Repeat("one\n", 25), strings.Repeat("one\n", 25)},
		"with a report":      {timing{Unfinished: 1, LongLine: brief}, reportPrefix + "cause\n", "\n" + reportPrefix + "cause\n"},
	} {
		t.Run(name, func(t *testing.T) {
			m := startMergerTest(t, 100, c.periods)
			m.print(0, "50%")
			m.shows("50%")
			m.print(1, c.text)
			m.shows("50%" + c.shown)
			wantText(t, m.end(), "50%"+c.shown)
		})
	}
}

func TestLineSplitByTheRanksBufferingIsKeptWhole(t *testing.T) {
	m := startMergerTest(t, 1<<20, timing{Unfinished: 1, LongLine: 1})
	whole := strings.Repeat("x", blockBytes-4) + "\n"
	m.print(0, whole+"sec")
	m.shows(whole)
	m.print(1, "other\n")
	m.shows(whole + "other\n")
	m.print(0, "ond\n")
	wantText(t, m.end(), whole+"other\nsecond\n")
}

func TestMergerKeepsEveryByteOfEachRankInOrder(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		m := startMergerTest(t, rapid.IntRange(1, 9).Draw(r, "limit"), timing{Unfinished: 1, LongLine: 1})
		alphabets, written := []string{"ab\n", "xy\r"}, []string{"", ""}
		for _, rank := range rapid.SliceOfN(rapid.IntRange(0, 1), 0, 6).Draw(r, "ranks") {
			text := rapid.StringOf(rapid.RuneFrom([]rune(alphabets[rank]))).Draw(r, "text")
			written[rank] += text
			m.print(rank, text)
		}
		got := []string{"", ""}
		for _, b := range m.end() {
			rank := strings.Count(alphabets[1], string(b))
			got[rank] += string(b)
		}
		if got[0] != written[0] || got[1] != written[1] {
			r.Fatalf("got %q, want %q", got, written)
		}
	})
}
