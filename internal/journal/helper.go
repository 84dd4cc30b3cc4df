package journal

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"reflect"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A helper is this same program, started again. It gets no further than this package's
// init, so an application needs neither the sluice command nor a call in its main.
const (
	envRole    = "SLUICE_JOURNAL_ROLE"
	roleWriter = "recorder"
	roleReader = "reader"

	// The two pipes carry JSON. Standard output is left alone, for other packages' inits.
	fdOrders  = 3
	fdAnswers = 4

	// orphanTime is how long a helper may outlive the process that started it.
	orphanTime = 10 * time.Second
)

// ProcessName is what a Writer's helper is called, also once it has no command line.
const ProcessName = "sluice-" + roleWriter

// An answer follows each order.
type answer struct {
	Error string `json:",omitempty"`
	haul
}

func init() {
	role := map[string]func(string, *json.Decoder, *json.Encoder) error{roleWriter: serveWriter, roleReader: serveReader}[os.Getenv(envRole)]
	if role == nil || len(os.Args) != 2 {
		return
	}
	// What ends the job must not cut its last records short.
	signal.Ignore(unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGUSR1, unix.SIGUSR2)
	_ = os.WriteFile("/proc/self/comm", []byte(os.Args[0]), 0) // It would be "exe".
	closeInherited()
	go exitOnceOrphaned()
	answers := json.NewEncoder(os.NewFile(fdAnswers, "answers"))
	if err := role(os.Args[1], json.NewDecoder(os.NewFile(fdOrders, "orders")), answers); err != nil {
		_ = answers.Encode(answer{Error: err.Error()})
	}
	syscall.Exit(0)
}

// closeInherited lets go of what C libraries and launchers gave the rank, since whoever
// holds their other ends learns of its death from them.
func closeInherited() {
	open, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > fdAnswers && err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
}

func exitOnceOrphaned() {
	for hangUp := []unix.PollFd{{Fd: fdOrders}}; hangUp[0].Revents == 0; {
		_, _ = unix.Poll(hangUp, -1) // It is called again if a signal interrupts it.
	}
	time.Sleep(orphanTime)
	syscall.Exit(1)
}

// A helper is the other end of those pipes.
type helper struct {
	cmd             *exec.Cmd
	orders, answers *os.File
	decoder         *json.Decoder
	lastWords       head
}

func startHelper(role, path string) (*helper, error) {
	if !isProgram() {
		return nil, errors.New("it needs a Go program to start again as its helper, and Sluice is in a library here")
	}
	theirOrders, orders, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	answers, theirAnswers, err := os.Pipe()
	if err == nil {
		h := &helper{orders: orders, answers: answers, decoder: json.NewDecoder(answers)}
		env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "SLUICE_") })
		h.cmd = &exec.Cmd{
			Path: "/proc/self/exe", Args: []string{"sluice-" + role, path},
			Env:    append(env, envRole+"="+role, "GOMAXPROCS=1", "GOGC=25", "GOTRACEBACK=none", "GODEBUG="),
			Stderr: &h.lastWords, ExtraFiles: []*os.File{theirOrders, theirAnswers},
			SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
		}
		if err = h.cmd.Start(); err == nil {
			return h, errors.Join(theirOrders.Close(), theirAnswers.Close())
		}
	}
	for _, f := range []*os.File{theirOrders, orders, answers, theirAnswers} {
		_ = f.Close()
	}
	return nil, err
}

// isProgram reports whether starting /proc/self/exe leads to this package's init
// before any main function. It does not for a plugin, or a library in a C program.
func isProgram() bool {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-buildmode", Value: "c-archive"}) {
		return false
	}
	program, _ := os.Readlink("/proc/self/exe")
	mappings, _ := os.ReadFile("/proc/self/maps")
	code := reflect.ValueOf(closeInherited).Pointer()
	for line := range strings.Lines(string(mappings)) {
		var from, to uintptr
		if _, err := fmt.Sscanf(line, "%x-%x", &from, &to); err == nil && from <= code && code < to {
			// Some file systems show a file under another path here.
			return strings.HasSuffix(line, program[max(strings.LastIndexByte(program, '/'), 0):]+"\n")
		}
	}
	return false
}

// hear returns the next answer. After an error the helper has ended.
func (h *helper) hear() (haul, error) {
	var a answer
	if h.decoder.Decode(&a) != nil {
		return haul{}, cmp.Or(h.end(), errors.New("its helper process ended early"))
	}
	if a.Error != "" {
		_ = h.end()
		return haul{}, errors.New(a.Error)
	}
	return a.haul, nil
}

// end tells the helper that there are no more orders, and waits for it.
func (h *helper) end() error {
	_ = h.orders.Close()
	err := h.cmd.Wait()
	_ = h.answers.Close()
	switch words := string(h.lastWords); {
	case err == nil:
		return nil
	case strings.Contains(words, "SIGBUS"):
		return errors.New("the disk is full, or has failed")
	default:
		first, _, _ := strings.Cut(words, "\n")
		return fmt.Errorf("its helper process ended with %w %s", err, first)
	}
}

// A head keeps the start of what is written to it.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	const keptBytes = 1 << 10
	*h = append(*h, p[:min(len(p), keptBytes-len(*h))]...)
	return len(p), nil
}
