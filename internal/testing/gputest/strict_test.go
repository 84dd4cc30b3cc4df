package gputest_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/sluice/sluice/internal/testing/gputest"
)

// This checks what the stand-in models and what it refuses. The cases are in testdata/cases, a C program that
// loads the libraries as any subprocess would.
func TestStandInIsStrict(t *testing.T) {
	libraryDir, otherLibrary := filepath.Dir(gputest.Library(t)), gputest.Library(t)
	program := filepath.Join(t.TempDir(), "cases")
	files, err := filepath.Glob("testdata/cases/*.c")
	if err != nil {
		t.Fatal(err)
	}
	flags := []string{"-pthread", "-rdynamic", "-o", program, "-L", libraryDir, "-l:libcuda.so.1", "-l:libnvidia-ml.so.1", "-ldl"}
	if output, err := exec.CommandContext(t.Context(), "gcc", slices.Concat(files, flags)...).CombinedOutput(); err != nil {
		t.Fatalf("gcc: %v\n%s", err, output)
	}

	const segfault, exit2 = syscall.WaitStatus(syscall.SIGSEGV), 2 << 8
	for _, c := range []struct {
		name, setting string
		want          syscall.WaitStatus
	}{
		{name: "host_read", want: segfault},
		{name: "host_write", want: segfault},
		{name: "import_read", want: segfault},
		{name: "contexts"}, {name: "garbage"}, {name: "later"}, {name: "bounds"},
		{name: "pitches"}, {name: "lifetimes"}, {name: "leaks"},
		{name: "context_stack"}, {name: "peers"}, {name: "pointers"},
		{name: "copy_3d"}, {name: "memsets"},
		{name: "value_wait"}, {name: "hung_call"},
		{name: "capture_modes"}, {name: "captured_event"}, {name: "rdma_write_after_queued_work"},
		{name: "ipc_between_copies"}, {name: "ipc_refused"}, {name: "ipc_with_a_dying_process"},
		{name: "second_free_hangs", setting: gputest.HangEnv + "=3:cuMemFree_v2:1"},
		{name: "third_copy_fails", setting: gputest.FailEnv + "=3:700:2"},
		{name: "no_copy_fails", setting: gputest.FailEnv + "=2:700:2"},
		{name: "no_copy_fails", setting: gputest.FailEnv + "=3:700", want: exit2},
		{name: "nvml_healthy", setting: gputest.LostEnv + "=2:1:0"},
		{name: "nvml_loses_gpu_1", setting: gputest.LostEnv + "=3:1:0"},
	} {
		t.Run(c.name, func(t *testing.T) {
			cmd := exec.CommandContext(t.Context(), program, c.name)
			cmd.Dir = t.TempDir() // For a core dump.
			cmd.Env = append(os.Environ(), "LD_LIBRARY_PATH="+libraryDir, "OTHER_LIBRARY="+otherLibrary, "SLUICE_RANK=3")
			if c.setting != "" {
				cmd.Env = append(cmd.Env, c.setting)
			}
			output, err := cmd.CombinedOutput()
			if cmd.ProcessState == nil {
				t.Fatal(err)
			}
			const coreDumped = 0x80
			if status, _ := cmd.ProcessState.Sys().(syscall.WaitStatus); status&^coreDumped != c.want {
				t.Errorf("status %#x, want %#x\n%s", status, c.want, output)
			}
		})
	}
}
