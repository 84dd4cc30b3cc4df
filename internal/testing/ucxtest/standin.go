package ucxtest

import (
	"bytes"
	_ "embed" // For the stand-in's source.
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

//go:embed testdata/nic.c
var standInSource string

//go:embed testdata/hooks.c
var hooksSource string

// These variables control the stand-in, which reads them at each call. Set them with t.Setenv.
const (
	// PortEnv names the RDMA port of a new context. One with "unrouted" in its name has no route.
	PortEnv = "SLUICE_STANDIN_PORT"
	// CUDAThreadEnv has the id of a thread on which a CUDA context is current.
	CUDAThreadEnv = "SLUICE_STANDIN_CUDA_THREAD"
	// NotOnNICEnv has the address of GPU memory that the NIC cannot register.
	NotOnNICEnv = "SLUICE_STANDIN_NOT_ON_NIC"
	// NoLockedMemoryEnv, if it is 1, fails every registration.
	NoLockedMemoryEnv = "SLUICE_STANDIN_NO_LOCKED_MEMORY"

	eventsEnv = "SLUICE_STANDIN_EVENTS"
)

// An Event is something that the stand-in has done.
type Event string

// The events.
const (
	// MayPatch means that a context was made while memory events were on.
	MayPatch     Event = "may patch munmap"
	PageLocked   Event = "page-locked host memory"
	MadeEndpoint Event = "made an endpoint"
)

// Released returns the event that UCX's memory hooks report when exactly the given pages are released.
func Released(memory []byte) Event {
	return Event(fmt.Sprintf("released %d B at %p", len(memory), memory))
}

// Count returns how often the stand-in has done something in this process.
func Count(t *testing.T, e Event) int {
	t.Helper()
	events, err := os.ReadFile(os.Getenv(eventsEnv))
	testenv.Check(t, err)
	return strings.Count(string(events), string(e)+"\n")
}

// WithRDMA is Loaded with a stand-in for an RDMA port and for CUDA support, whose rules
// testdata/nic.c lists. It makes Debian's UCX report version 1.15.
func WithRDMA(t *testing.T, f func(*testing.T, Install)) { inChild(t, standIn, f) }

// WithRDMAAfterMPI is WithRDMA in a process that has loaded UCX before, as MPI does.
func WithRDMAAfterMPI(t *testing.T, f func(*testing.T, Install)) {
	inChild(t, func(t *testing.T, install Install) []string {
		return append(standIn(t, install), "LD_PRELOAD="+install.library(t, "libucs.so.0"))
	}, f)
}

// WithMemoryHooks is Loaded in a process that listens for released pages, as MPI does.
func WithMemoryHooks(t *testing.T, f func(*testing.T, Install)) {
	inChild(t, func(t *testing.T, install Install) []string {
		hooks := filepath.Join(t.TempDir(), "hooks.so")
		install.compile(t, hooks, hooksSource, install.library(t, "libucs.so.0"))
		return []string{"LD_PRELOAD=" + hooks, newEventsFile(t)}
	}, f)
}

// TooOld is Loaded with a libucp that has none of its functions, but loads the real libucs.
func TooOld(t *testing.T, f func(*testing.T, Install)) {
	inChild(t, func(t *testing.T, install Install) []string {
		return []string{install.replaceLibucp(t, t.TempDir(), "", install.library(t, "libucs.so.0"))}
	}, f)
}

// standIn builds the stand-in, and returns the variables that give it to a process.
func standIn(t *testing.T, install Install) []string {
	dir := t.TempDir()
	// The stand-in takes the real library's name, so a copy of the real library is renamed.
	image, err := os.ReadFile(install.library(t, "libucp.so.0"))
	testenv.Check(t, err)
	renamed := filepath.Join(dir, "libucq.so.0")
	testenv.Check(t, os.WriteFile(renamed, bytes.ReplaceAll(image, []byte("libucp.so.0\x00"), []byte("libucq.so.0\x00")), 0o600))
	return []string{install.replaceLibucp(t, dir, standInSource, renamed), newEventsFile(t)}
}

// newEventsFile creates the file for the stand-in's events, and returns the variable that names it.
func newEventsFile(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "events")
	testenv.Check(t, os.WriteFile(path, nil, 0o600))
	return eventsEnv + "=" + path
}

// replaceLibucp compiles a libucp.so.0, and returns the variable that gives it to a process.
func (i Install) replaceLibucp(t *testing.T, dir, source, dependency string) string {
	i.compile(t, filepath.Join(dir, "libucp.so.0"), source, dependency)
	return "LD_LIBRARY_PATH=" + dir + ":" + filepath.Join(i.Prefix, "lib")
}

// compile builds source into a shared library that depends on another.
func (i Install) compile(t *testing.T, path, source, dependency string) {
	gcc := exec.CommandContext(t.Context(), testenv.Program(t, "gcc"), "-shared", "-fPIC", "-Wall", "-Werror",
		"-I"+i.Include(), "-o", path, "-xc", "-", "-xnone", "-Wl,--no-as-needed", dependency)
	gcc.Stdin = strings.NewReader(source)
	output, err := gcc.CombinedOutput()
	if err != nil {
		t.Fatalf("gcc: %v\n%s", err, output)
	}
}

// library returns the path of one of UCX's libraries. Debian has them in a folder for the architecture.
func (i Install) library(t *testing.T, name string) string {
	for _, folder := range []string{"lib", "lib/*-linux-gnu"} {
		if paths, _ := filepath.Glob(filepath.Join(i.Prefix, folder, name)); paths != nil {
			return paths[0]
		}
	}
	t.Fatalf("there is no %s under %s", name, i.Prefix)
	return ""
}
