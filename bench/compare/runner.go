package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// runTimeout is how much longer than its timed part a run may take.
const runTimeout = time.Minute

// A machine runs the programs on this host.
type machine struct {
	// built is the folder of the baseline programs, and prefix is the folder of Open MPI and UCX.
	built, prefix, sluice string
	scratch               string
	cpus                  []int
	verbose               bool
}

func newMachine(verbose bool) (*machine, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	m := &machine{built: filepath.Dir(self), prefix: os.Getenv("OPENMPI_PREFIX"), sluice: os.Getenv("SLUICE_BIN"), verbose: verbose}
	if m.sluice == "" {
		m.sluice = filepath.Join(m.built, "sluice")
	}
	if m.prefix == "" {
		return nil, errors.New("OPENMPI_PREFIX is not set; run this through bench/compare.sh")
	}
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return nil, err
	}
	for cpu := 0; len(m.cpus) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			m.cpus = append(m.cpus, cpu)
		}
	}
	if len(m.cpus) < 2 {
		return nil, errors.New("two CPUs are needed, because both ranks of a baseline spin")
	}
	// Open MPI names its temporary folder after the user, and in the namespace every user is root.
	m.scratch, err = os.MkdirTemp("", "compare")
	return m, err
}

func (m *machine) close() { _ = os.RemoveAll(m.scratch) } // A leftover temporary folder does no harm.

// command expands the variables in a command line. See [program.line].
func (m *machine) command(ctx context.Context, line string, env []string, duration time.Duration) *exec.Cmd {
	values := map[string]string{
		"SLUICE": m.sluice, "BUILT": m.built, "PREFIX": m.prefix, "CPU0": fmt.Sprint(m.cpus[0]), "CPU1": fmt.Sprint(m.cpus[1]),
		"PYTHON": os.Getenv("BENCH_PYTHON"), "BINDINGS": filepath.Join(m.built, "../bindings"),
		"SECONDS": fmt.Sprintf("%f", duration.Seconds()), "COUNT": fmt.Sprint(int(perftestMiBPerSecond*duration.Seconds()) + 1),
	}
	words := strings.Fields(line)
	for i := range words {
		words[i] = os.Expand(words[i], func(name string) string { return values[name] })
	}
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.Env = slices.Concat(os.Environ(), []string{"TMPDIR=" + m.scratch, quickStart}, env)
	// Cancel with SIGTERM, so that a launcher can end its ranks.
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 3*time.Second
	return cmd
}

// run runs a program once, and returns its operations per second.
func (m *machine) run(ctx context.Context, c program, duration time.Duration) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, duration+runTimeout)
	defer cancel()
	began := time.Now()
	if c.server != "" {
		server := m.command(ctx, c.server, c.env, duration)
		if err := server.Start(); err != nil {
			return 0, err
		}
		defer func() { cancel(); _ = server.Wait() }() // If it failed, so did its client.
		if err := awaitListener(ctx); err != nil {
			return 0, err
		}
	}
	var stderr bytes.Buffer
	cmd := m.command(ctx, c.line, c.env, duration)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	var rate float64
	if err == nil {
		rate, err = c.read(output)
	}
	shown := strings.Join(slices.Concat(c.env, cmd.Args), " ")
	if err != nil {
		return 0, fmt.Errorf("%s: %w\n%s%s", shown, errors.Join(err, ctx.Err()), output, &stderr)
	}
	if m.verbose {
		note("%12.1f/s in %.1f s, %s: %s", rate, time.Since(began).Seconds(), c.setting, shown)
	}
	return rate, nil
}

// awaitListener returns once any process in the namespace listens on TCP. It does not connect to find out, because the
// server would take that connection for its client.
func awaitListener(ctx context.Context) error {
	listening := regexp.MustCompile(`:0000 0A `)
	for ctx.Err() == nil {
		if sockets, err := os.ReadFile("/proc/net/tcp"); err != nil || listening.Match(sockets) {
			return err
		}
		time.Sleep(5 * time.Millisecond)
	}
	return fmt.Errorf("waiting for a server to listen: %w", ctx.Err())
}

// describe returns the versions of Open MPI and UCX, and a description of the hardware.
func (m *machine) describe(ctx context.Context) string {
	find := func(line, pattern string) string {
		output, _ := m.command(ctx, line, nil, 0).Output() // Without it, the answer is "unknown".
		if found := regexp.MustCompile(pattern).FindSubmatch(output); found != nil {
			return string(found[1])
		}
		return "unknown"
	}
	text := fmt.Sprintf("Open MPI %s, UCX %s; %d CPUs, %s; Linux %s.",
		find("$PREFIX/bin/mpirun --version", `\) (\S+)`), find("$PREFIX/bin/ucx_info -v", `ersion: (\S+)`),
		len(m.cpus), find("cat /proc/cpuinfo", `model name\s*: (.*)`), find("uname -r", `(\d+\.\d+)`))
	if args := os.Getenv("SLUICE_ARGS"); args != "" {
		text += fmt.Sprintf(" SLUICE_ARGS was `%s`.", args)
	}
	return text
}
