package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

// hangs is the path of a build of examples/hangs.
type hangs string

// TestHangs has subtests so that they share one build.
func TestHangs(t *testing.T) {
	const source = "../../examples/hangs"
	// Read the source folder so that the cache of "go test" depends on it. The cache cannot see what the compiler
	// reads.
	_, err := os.ReadDir(source)
	testenv.Check(t, err)
	h := hangs(filepath.Join(t.TempDir(), "hangs"))
	goTool(t, "build", stripped, "-o", string(h), source)

	// This subtest uses every core, so it runs alone.
	t.Run("oversubscribed", h.oversubscribedJobRaisesNoAlarm)
	testenv.AtOnce(t, map[string]func(*testing.T){
		"mistake":     h.mistakeIsNamed,
		"killed":      h.killedRankIsNamed,
		"stopped":     h.stoppedRankIsNamedAndKilled,
		"last state":  h.stoppedRankHasItsLastStateInTheReport,
		"service":     h.serviceOutlivesRankZero,
		"suspended":   h.suspendedJobRaisesNoAlarm,
		"full stderr": h.verdictComesThoughStderrIsFull,
		"link":        h.linkFaultIsNamed,
		"reconnect":   h.lostConnectionIsMadeAgain,
		"gpu":         h.gpuFaultIsNamed,
		"no NVML":     h.jobGoesOnWithoutNVML,
	})
}

func (h hangs) command(t *testing.T, ranks, nodes int, args string) *invocation {
	t.Helper()
	return sluice(t, fmt.Sprintf("run -n %d -nodes %d --", ranks, nodes), append([]string{string(h)}, strings.Fields(args)...)...)
}

// checkVerdict requires one report, with one match of each pattern.
func checkVerdict(t *testing.T, stderr string, cause watchdog.Cause, culprits string, patterns ...string) {
	t.Helper()
	report := find(t, withoutRepeats(stderr), `^sluice watchdog: (cause=.*)\n((?:  .*\n)+)`)
	if want := fmt.Sprintf("cause=%s culprit=%s", cause, culprits); report[0] != want {
		t.Fatalf("the verdict is %s, want %s:\n%s", report[0], want, stderr)
	}
	if advised := strings.Contains(stderr, "-gex:obcount"); advised != (cause == watchdog.OBCount) {
		t.Errorf("more buffers must be advised only for the fault that they cure:\n%s", stderr)
	}
	for _, pattern := range patterns {
		find(t, report[1], pattern)
	}
}

func (h hangs) mistakeIsNamed(t *testing.T) {
	tests := map[string]func(*testing.T){}
	for _, c := range []struct {
		args     string
		cause    watchdog.Cause
		culprits string
		patterns []string
	}{
		{"deadlock", watchdog.Deadlock, "0,1,2", []string{`"velocity" on rank 2\n +-> task \S+ solve "pressure" on rank 1\n +-> user event \S+ again$`}},
		{"collective-mismatch", watchdog.CollectiveMismatch, "2", []string{`called AllReduce.* at mistakes.go:\d+$`, `rank 2 called Barrier at mistakes.go:\d+$`}},
		{"abort", watchdog.Aborted, "1", []string{`rank 1 called Abort at leaving.go:\d+: cannot open input.1$`}},
		{"early-return -wd:timeout 3", watchdog.AppStalled, "1", []string{`rank 1 had the handle of a user event`}},
		{"group-order -wd:timeout 3 -wd:journal .", watchdog.AppStalled, "0,1,2", []string{`every goroutine of the application`, `in the same order$`}},
		{"user-event -wd:idle 1", watchdog.AppStalled, "1", []string{`oldest stuck: user event \S+ "input loaded", from mistakes.go:\d+$`}},
		{"task -wd:idle 1", watchdog.AppStalled, "1", []string{`task \S+ load \[select\]: main.readInput \(mistakes.go:\d+\)`}},
		{"absent-rank -wd:idle 1", watchdog.AppStalled, "2", []string{`called Barrier .*; absent: rank 2$`, `main.readInput .* < main.absentRank`}},
		{"wrong-tag -wd:idle 1", watchdog.AppStalled, "0,1", []string{`differs only in its tag from the unmatched send .* with tag 1`}},
		{"counter -wd:idle 1", watchdog.AppStalled, "2", []string{`oldest stuck: .* on "parts" \(at 7 of 8: 3 from rank 2, 4 from rank 1\)`}},
		{"unknown -wd:idle 1", watchdog.Unknown, "0,1,2", []string{`no task is running, no user event is awaited`}},
		{"obcount -gex:reclaim 0 -gex:obcount 1", watchdog.OBCount, "0,1,2", []string{`9 copies started, 6 completed`}},
	} {
		tests[strings.Fields(c.args)[0]] = func(t *testing.T) {
			_, stderr := h.command(t, 3, 3, c.args).exits(70)
			checkVerdict(t, stderr, c.cause, c.culprits, c.patterns...)
		}
	}
	testenv.AtOnce(t, tests)
}

func (h hangs) killedRankIsNamed(t *testing.T) {
	for _, c := range []struct{ nodes, victim int }{{3, 0}, {3, 1}, {3, 2}, {1, 0}, {1, 1}} {
		t.Run(fmt.Sprintf("rank %d of %d nodes", c.victim, c.nodes), func(t *testing.T) {
			j := h.command(t, 3, c.nodes, "busy").asJob(3)
			j.signal(c.victim, unix.SIGKILL)
			checkVerdict(t, j.ends(70), watchdog.PeerLost, fmt.Sprint(c.victim),
				fmt.Sprintf(`^  rank %d \(pid %d on \S+\) was killed by SIGKILL`, c.victim, j.ranks[c.victim]))
		})
	}
}

func (h hangs) stoppedRankIsNamedAndKilled(t *testing.T) {
	for _, c := range []struct{ nodes, victim int }{{3, 0}, {1, 1}} {
		t.Run(fmt.Sprintf("rank %d of %d nodes", c.victim, c.nodes), func(t *testing.T) {
			j := h.command(t, 3, c.nodes, "busy -wd:timeout 1s").asJob(3)
			j.stop(c.victim)
			checkVerdict(t, j.ends(70), watchdog.PeerStalled, fmt.Sprint(c.victim), fmt.Sprintf(`^  rank %d \(pid %d on `, c.victim, j.ranks[c.victim]))
		})
	}
}

func (h hangs) stoppedRankHasItsLastStateInTheReport(t *testing.T) {
	j := h.command(t, 3, 3, "service -wd:warn 500ms -wd:timeout 3s").asJob(3)
	// Stop and resume the rank first. Only a warning that has cleared proves that the rank which monitors it has
	// received its state.
	j.stop(1)
	j.awaitWarning(1)
	j.signal(1, unix.SIGCONT)
	j.untilStderr(func(stderr string) bool { return standingWarning(stderr, 1) == "" })
	j.stop(1)
	checkVerdict(t, j.ends(70), watchdog.PeerStalled, "1", `^  rank 1 \(pid .*\); last heard \S+ ago: 0 of 0 copies completed`)
}

func (h hangs) serviceOutlivesRankZero(t *testing.T) {
	j := h.command(t, 4, 2, "service -wd:action error").asJob(4)
	j.signal(0, unix.SIGKILL)
	said := j.line() + "\n" + j.line() + "\n" + j.line()
	for rank := 1; rank < 4; rank++ {
		find(t, said, fmt.Sprintf(`^rank %d got a report of peer-lost for rank 0, and is one of 3 ranks that continue$`, rank))
	}
	checkVerdict(t, j.ends(70), watchdog.PeerLost, "0")
}

func (h hangs) suspendedJobRaisesNoAlarm(t *testing.T) {
	const timeout = 2 * time.Second
	j := h.command(t, 3, 2, fmt.Sprint("busy -wd:timeout ", timeout)).asJob(3)
	for rank := range j.ranks {
		j.stop(rank)
	}
	time.Sleep(timeout + time.Second)
	for rank := range j.ranks {
		j.signal(rank, unix.SIGCONT)
	}
	j.staysQuiet(500 * time.Millisecond)
}

func (h hangs) oversubscribedJobRaisesNoAlarm(t *testing.T) {
	h.command(t, 64, 8, "busy").asJob(64).staysQuiet(2 * time.Second)
}

// staysQuiet lets the busy scenario run for a time, and then ends it.
func (j *job) staysQuiet(d time.Duration) {
	j.t.Helper()
	time.Sleep(d)
	testenv.Check(j.t, j.stdin.Close())
	if stderr := j.ends(0); stderr != "" {
		j.t.Errorf("a healthy job printed:\n%s", stderr)
	}
}

// fullPipe returns the path of a pipe that is full, and that nobody reads.
func fullPipe(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "pipe")
	testenv.Check(t, unix.Mkfifo(path, 0o600))
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	testenv.Check(t, err)
	t.Cleanup(func() { testenv.Check(t, unix.Close(fd)) })
	size, err := unix.FcntlInt(uintptr(fd), unix.F_GETPIPE_SZ, 0)
	testenv.Check(t, err)
	if n, err := unix.Write(fd, make([]byte, size)); n != size {
		t.Fatalf("wrote %d of the %d B that the pipe holds: %v", n, size, err)
	}
	return path
}

func (h hangs) verdictComesThoughStderrIsFull(t *testing.T) {
	tests := map[string]func(*testing.T){}
	for _, whose := range []string{"ranks", "launcher"} {
		tests[whose] = func(t *testing.T) {
			const redirect = `exec "$@" 2>"$0"`
			pipe, file := fullPipe(t), filepath.Join(t.TempDir(), "report.json")
			program := []string{string(h), "busy", "-wd:report", file}
			if whose == "ranks" {
				program = append([]string{"sh", "-c", redirect, pipe}, program...)
			}
			c := sluice(t, "run -n 3 -nodes 3 --", program...)
			if whose == "launcher" {
				c.under("sh", "-c", redirect, pipe)
			}
			j := c.asJob(3)
			j.signal(1, unix.SIGKILL)
			j.ends(70)
			text, err := os.ReadFile(file)
			testenv.Check(t, err)
			report := decode[watchdog.Report](t, string(text))
			checkVerdict(t, report.String(), watchdog.PeerLost, "1")
		}
	}
	testenv.AtOnce(t, tests)
}
