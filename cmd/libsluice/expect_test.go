//go:build cgo

package main

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestAnOverdueBarrierEndsAJobThatSpins(t *testing.T) {
	_, stderr := runCase(t, "special_overdue", "shm", 70)
	for _, part := range []string{"cause=app-stalled culprit=1\n", "ranks 0,2 called MPI_Barrier at expect.c:", "limit of 500ms"} {
		if !strings.Contains(stderr, part) {
			t.Errorf("the report lacks %q:\n%s", part, stderr)
		}
	}
}

func TestADelayedSIGTERMWaitsForTheReport(t *testing.T) {
	_, stderr := runCase(t, "special_death_and_sigterm", "shm", 70)
	if !strings.Contains(stderr, "cause=peer-lost culprit=1\n") || strings.Contains(stderr, "killed by SIGTERM") {
		t.Errorf("stderr:\n%s", stderr)
	}
}

func TestADelayedSignalStillEndsTheProcess(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGABRT} {
		program := exec.CommandContext(t.Context(), suite(t), "special_delayed_signal", fmt.Sprint(int(signal)))
		began := time.Now()
		output, err := program.CombinedOutput()
		if program.ProcessState == nil || program.ProcessState.Sys().(syscall.WaitStatus).Signal() != signal || string(output) != "raising\n" {
			t.Errorf("after %v the program ended with %v:\n%s", signal, err, output)
		}
		if took := time.Since(began); took < 300*time.Millisecond {
			t.Errorf("%v ended the program after only %v", signal, took)
		}
	}
}
