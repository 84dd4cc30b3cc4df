//go:build cgo

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/sluice/sluice/internal/testing/oteltest"
	"github.com/sluice/sluice/internal/testing/testenv"
)

var buildGuest = sync.OnceValue(func() error {
	sources := filepath.Join(built, "guest-sources")
	if err := os.CopyFS(sources, os.DirFS("testdata/guest")); err != nil {
		return err
	}
	flags := []string{"-std=gnu11", "-Wno-unused-parameter", "-pthread"}
	return compile("gcc", filepath.Join(built, "guest"), append(append(flags, testenv.Must(filepath.Glob(sources+"/*.c"))...), "-lm")...)
})

// guest returns the path of the program in testdata/guest.
func guest(t *testing.T) string {
	t.Helper()
	needLibrary(t)
	testenv.Check(t, buildGuest())
	return filepath.Join(built, "guest")
}

func TestSignalsStayTheHosts(t *testing.T) {
	program := guest(t)
	const killedBy = 128
	for name, status := range map[string]int{
		"blocked_signals_stay_pending": 0, "a_task_has_the_mask_of_init": 0, "faults_go_to_whoever_caused_them": 0,
		"shared_signals_reach_the_host": 0, "handlers_have_room": 0, "broken_pipe": killedBy + int(syscall.SIGPIPE),
		"segfault": killedBy + int(syscall.SIGSEGV), "segfault_in_task": killedBy + int(syscall.SIGSEGV),
	} {
		t.Run(name, func(t *testing.T) {
			want := "^$"
			switch {
			case strings.HasPrefix(name, "segfault") && strings.Contains(*cFlags, "address"):
				status, want = 1, `AddressSanitizer: SEGV(?s:.*)#0 \S+ in fault_in_own_code`
			case status != 0:
				want = `^sluice.*rank 0 was killed by SIG\w+\n$`
			}
			if _, stderr := (job{ranks: 1}).exits(t, status, program, name); !regexp.MustCompile(want).MatchString(stderr) {
				t.Errorf("stderr does not match %s:\n%s", want, stderr)
			}
		})
	}
}

func TestTheFloatingPointModeStaysTheHosts(t *testing.T) {
	job{ranks: 1}.exits(t, 0, guest(t), "float_mode")
}

// guestLine returns the place of the line of the guest's reports.c that ends with a comment.
func guestLine(comment string) string {
	before, _, _ := strings.Cut(read("cmd/libsluice/testdata/guest/reports.c"), "// "+comment+"\n")
	return fmt.Sprintf("(reports.c:%d)\n", 1+strings.Count(before, "\n"))
}

func TestReportsShowCThreads(t *testing.T) {
	program := guest(t)
	waits := "[in Sluice]: sluice_wait " + guestLine("the trigger's wait")
	tests := map[string]func(*testing.T){}
	for name, c := range map[string]struct {
		ranks  int
		stdout string
		parts  []string
	}{
		"every_thread_waits": {1, "", []string{"it becomes a verdict at -wd:idle 3s", "cause=app-stalled", "thread main " + waits}},
		"absent_rank":        {2, "buffered\n", []string{"thread main [outside Sluice, some time after]: sluice_wait " + guestLine("the barrier's wait"), waits}},
		"deadlock_of_a_task": {1, "", []string{"cause=deadlock", " circular [in Sluice]: sluice_wait " + guestLine("the task's wait")}},
		"hook_that_hangs":    {1, "", []string{"thread main " + waits}},
		"hook_that_faults":   {1, "", []string{"thread solver [computing]: relax (solver.f90:42)\n", "thread main " + waits}},
	} {
		tests[name] = func(t *testing.T) {
			stdout, stderr := job{ranks: c.ranks}.exits(t, 70, program, name)
			for _, part := range c.parts {
				if !strings.Contains(stderr, part) {
					t.Errorf("the report lacks %q:\n%s", part, stderr)
				}
			}
			if stdout != c.stdout || strings.Contains(stderr, "goroutine") || strings.Contains(stderr, "had not exited") {
				t.Errorf("stdout: %s\nstderr: %s", stdout, stderr)
			}
		}
	}
	testenv.AtOnce(t, tests)
}

func TestACProgramExportsTraces(t *testing.T) {
	program, collector := guest(t), oteltest.NewCollector(t)
	job{ranks: 2, env: []string{"COLLECTOR=" + collector.URL}}.exits(t, 0, program, "traced")
	spans := collector.Spans().Where(func(s oteltest.Span) bool { return s.Tags["sluice.label"] == "halo" })
	if len(spans) != 2 || spans[0].Tags["service.name"] != "guest" {
		t.Errorf("got %+v", collector.Spans())
	}
}
