package launch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
	"golang.org/x/sys/unix"
)

func TestLinesStayWhole(t *testing.T) {
	const longBytes = 3 << 20
	var out bytes.Buffer
	status, err := job{Ranks: 3, Script: fmt.Sprintf(`r=$SLUICE_RANK
		for i in $(seq 200); do printf $r; printf $r$r$r >&2; echo $r; echo >&2; done
		head -c %d /dev/zero | tr '\0' $r; echo
		echo $r`, longBytes)}.run(t.Context(), Config{Stdout: &out, Stderr: &out})
	if status != 0 || err != nil {
		t.Errorf("status %d, error %v", status, err)
	}
	counts := map[string]int{}
	for line := range strings.Lines(out.String()) {
		counts[strings.TrimSuffix(line, "\n")]++
	}
	for _, rank := range []string{"0", "1", "2"} {
		for length, want := range map[int]int{1: 1, 2: 200, 3: 200, longBytes: 1} {
			line := strings.Repeat(rank, length)
			if counts[line] != want {
				t.Errorf("rank %s has %d lines of %d bytes, want %d", rank, counts[line], length, want)
			}
			delete(counts, line)
		}
	}
	if len(counts) > 0 {
		t.Errorf("%d kinds of line that no rank wrote", len(counts))
	}
}

func TestUnfinishedLongLineDoesNotHoldOtherRanksForever(t *testing.T) {
	const bytesEach = 3 << 20 // More than fits in any buffer on the way.
	stdout, _ := job{Ranks: 2, Timing: timing{LongLine: brief}, Script: fmt.Sprintf(`
		if [ $SLUICE_RANK = 0 ]; then head -c %[1]d /dev/zero; rank join join
		else rank join; yes | head -c %[1]d; rank join; fi`, bytesEach)}.output(t, 0)
	if zeros, lines := strings.Count(stdout, "\x00"), strings.Count(stdout, "y\n"); zeros != bytesEach || lines != bytesEach/2 {
		t.Errorf("%d bytes of the long line and %d short ones", zeros, lines)
	}
	if len(stdout) != 2*bytesEach {
		t.Errorf("the ranks wrote %d bytes, and %d arrived", 2*bytesEach, len(stdout))
	}
}

func TestUnfinishedLineIsShownWhileTheRankRuns(t *testing.T) {
	stdin, release := newPipe(t)
	l := job{Ranks: 2, Timing: timing{Unfinished: brief}, Script: `[ $SLUICE_RANK = 1 ] || { printf '\rstep 1'; read line; printf '\rstep 2'; }`}.start(t, withStdin(stdin))
	shown, _ := l.stdout.ReadString('1')
	wantText(t, shown, "\rstep 1")
	closeAll(release)
	rest, _ := io.ReadAll(l.stdout)
	wantText(t, string(rest), "\rstep 2")
	wantText(t, l.exits(0), "")
}

func TestNewlineIsAddedOnlyBeforeSluiceMessages(t *testing.T) {
	stdout, stderr := job{Ranks: 3, Script: `printf abc; printf de >&2`}.output(t, 0)
	wantText(t, stdout+" "+stderr, "abcabcabc dedede")
	stdout, stderr = job{Ranks: 1, Script: `printf abc; printf de >&2; exit 3`}.output(t, 3)
	wantText(t, stdout+" "+stderr, "abc de\nsluice run: rank 0 exited with status 3\n")
}

func TestPipeHeldOutsideTheJobStillEnds(t *testing.T) {
	pipe, writeEnd, err := newRankPipe()
	testenv.Check(t, err)
	defer closeAll(pipe.file, writeEnd)
	_, _ = writeEnd.WriteString("last words")
	go pipe.finish()
	got, err := io.ReadAll(pipe)
	if string(got) != "last words" || err != nil {
		t.Errorf("read %q, %v", got, err)
	}
}

func TestClosedStdoutReachesTheRanks(t *testing.T) {
	l := job{Ranks: 2, Script: `exec yes`}.start(t)
	l.expect(1, "y")
	closeAll(l.pipe)
	wantPart(t, l.exits(141), "was killed by SIGPIPE")
}

func TestLostOutputIsAFailure(t *testing.T) {
	var stderr bytes.Buffer
	full := writerFunc(func([]byte) (int, error) { return 0, errors.New("disk full") })
	status, err := job{Ranks: 1, Script: `echo result`}.run(t.Context(), Config{Stdout: full, Stderr: &stderr})
	if status != 1 || err != nil {
		t.Errorf("status %d, error %v", status, err)
	}
	wantText(t, stderr.String(), "sluice run: lost some of the job's stdout: disk full\n")
}

func TestBlockedStdout(t *testing.T) {
	// More than the launcher's stdout holds, and less than the pipes before it.
	const flood = `echo ready; read line; yes | head -c 100000; `
	start := func(t *testing.T, j job) *launcher {
		stdin, release := newPipe(t)
		l := j.start(t, withStdin(stdin))
		l.expect(1, "ready")
		if _, err := unix.FcntlInt(l.pipe.Fd(), unix.F_SETPIPE_SZ, 1); err != nil {
			t.Fatal(err)
		}
		ranksEnd := watch(t, l.tree()[3:])
		closeAll(release)
		ranksEnd(tooLong)
		return l
	}
	t.Run("is waited for after a success", func(t *testing.T) {
		l := start(t, job{Ranks: 1, Script: flood, Timing: timing{BlockedAfterFailure: 1, BlockedAfterSignal: 1}})
		l.expect(50000, "y")
		l.exits(0)
	})
	t.Run("but not after a signal", func(t *testing.T) {
		l := start(t, job{Ranks: 1, Script: flood, Timing: timing{BlockedAfterSignal: 4 * brief}})
		l.signal(unix.SIGTERM)
		l.exits(143)
	})
	t.Run("nor after a failure", func(t *testing.T) {
		l := start(t, job{Ranks: 1, Script: flood + "exit 3", Timing: timing{BlockedAfterFailure: 4 * brief}})
		wantText(t, l.exits(3), "sluice run: rank 0 exited with status 3\n"+
			"sluice run: dropped the rest of the job's stdout, which was not being read\n")
	})
	t.Run("nor by the helpers of a killed launcher", func(t *testing.T) {
		l := job{Ranks: 2, Script: `exec yes`}.start(t)
		l.expect(1, "y")
		allEnd := watch(t, l.tree())
		l.signal(unix.SIGKILL)
		allEnd(tooLong)
	})
}
