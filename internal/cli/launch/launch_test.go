package launch

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/testing/testenv"
)

func sortedLines(text string) string {
	return strings.Join(slices.Sorted(strings.Lines(text)), "")
}

func TestEnvironment(t *testing.T) {
	t.Setenv("SLUICE_RANK", "7") // As inside another job.
	stdout, stderr := job{Ranks: 3, Nodes: 2, Script: `echo $SLUICE_RANK/$SLUICE_SIZE $SLUICE_NODE$` + envRole}.output(t, 0)
	wantText(t, sortedLines(stdout), "0/3 node0\n1/3 node0\n2/3 node1\n")
	wantText(t, stderr, "")
}

func TestArgumentsArriveUnchanged(t *testing.T) {
	var out bytes.Buffer
	status, err := Run(t.Context(), Config{Ranks: 1, Program: "printf", Args: []string{"[%s]", "a b", "", "\xff"}, Stdout: &out})
	if status != 0 || err != nil {
		t.Errorf("status %d, error %v", status, err)
	}
	wantText(t, out.String(), "[a b][][\xff]")
}

func TestRanksDoNotInheritTheLaunchersPipes(t *testing.T) {
	stdout, _ := job{Ranks: 2, Script: `for fd in 3 4 5 6; do [ ! -e /proc/$$/fd/$fd ] || echo $fd; done`}.output(t, 0)
	wantText(t, stdout, "")
}

func TestUsageErrors(t *testing.T) {
	file := func(text string, mode os.FileMode) string {
		path := filepath.Join(t.TempDir(), "program")
		if err := os.WriteFile(path, []byte(text), mode); err != nil {
			t.Fatal(err)
		}
		return path
	}
	for want, c := range map[string]Config{
		"-n is 0":           {Program: "true"},
		"-n is 5000":        {Ranks: 5000, Program: "true"},
		"-nodes is 3":       {Ranks: 2, Nodes: 3, Program: "true"},
		"no program":        {Ranks: 2},
		"not in PATH":       {Ranks: 2, Program: "sluice-no-such-program"},
		"no such file":      {Ranks: 2, Program: "./no-such-program"},
		"permission denied": {Ranks: 2, Program: file("", 0o600)},
		"no #! line":        {Ranks: 2, Program: file("true\n", 0o700)},
		"interpreter":       {Ranks: 2, Program: file("#!/no/such/shell\n", 0o700)},
	} {
		if _, err := Run(t.Context(), c); !errors.Is(err, ErrUsage) || !strings.Contains(err.Error(), want) {
			t.Errorf("error %v, want a usage error that says %q", err, want)
		}
	}
}

func TestSuccessiveProgramsCanOpenTheirPeersDescriptors(t *testing.T) {
	job{Ranks: 3, Script: `rank peek && rank peek`}.output(t, 0)
}

func TestManyRanks(t *testing.T) {
	const ranks = 220
	script := `echo $SLUICE_RANK; exec "$SELF" rank join`
	if testenv.Race {
		script = `echo $SLUICE_RANK` // So many race detectors take seconds to start.
	}
	stdout, _ := job{Ranks: ranks, Nodes: 4, Script: script}.output(t, 0)
	if got := len(slices.Compact(slices.Sorted(strings.Lines(stdout)))); got != ranks {
		t.Errorf("got output from %d ranks, want %d", got, ranks)
	}
}

func TestOnlyRankZeroReadsStdin(t *testing.T) {
	stdin, feed := newPipe(t) // It stays open while the job runs.
	_, _ = feed.WriteString("hello\n")
	var out bytes.Buffer
	status, err := job{Ranks: 2, Script: `read line; echo "$SLUICE_RANK:$line"`}.run(t.Context(), Config{Stdin: stdin, Stdout: &out})
	if status != 0 || err != nil {
		t.Errorf("status %d, error %v", status, err)
	}
	wantText(t, sortedLines(out.String()), "0:hello\n1:\n")
}

func TestTerminal(t *testing.T) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		testenv.Missing(t, "this test needs a pseudo-terminal: %v", err)
	}
	defer closeAll(keyboard)
	number, errNumber := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	errUnlock := unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0)
	terminal, errOpen := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	if err := errors.Join(errNumber, errUnlock, errOpen); err != nil {
		t.Fatal(err)
	}
	defer closeAll(terminal)

	l := job{Ranks: 1, Script: `[ -t 0 ] && read line && exec "$SELF" rank catch say=$line signal`}.start(t, func(cmd *exec.Cmd) {
		cmd.Stdin, cmd.SysProcAttr = terminal, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	})
	_, _ = keyboard.WriteString("typed\n")
	l.expect(1, "typed")
	_, _ = keyboard.WriteString("\x03")
	l.expect(1, "interrupt")
	l.exits(130)
}

func TestIdleLauncherDoesNotWake(t *testing.T) {
	l := job{Ranks: 2, Script: `rank join say=ready hang`}.start(t)
	l.expect(2, "ready")
	defer watch(t, l.tree())(tooLong)
	defer l.signal(unix.SIGTERM)
	launcher := l.tree()[:3]
	schedules := func() (all string) {
		for _, p := range launcher {
			threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", p.PID))
			for _, path := range threads {
				status, _ := os.ReadFile(path)
				_, switches, _ := strings.Cut(string(status), "voluntary_ctxt_switches")
				all += switches
			}
		}
		return all
	}
	eventually(t, "the launcher sleeps for several poll periods", func() bool {
		before := schedules()
		<-time.After(8 * pollPeriod)
		return schedules() == before
	})
}
