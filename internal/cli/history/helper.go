package history

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// envHelper marks the helper, which is this executable started again. It reads one request
// from its standard input, and writes answers to its standard output until one is the last.
const envHelper = "SLUICE_HISTORY_HELPER"

type action int

const (
	actionRead action = iota
	actionFile
	actionCleanUp
)

type request struct {
	Action   action
	Folder   []byte // As a string, JSON would change a name that is not UTF-8.
	CapBytes int64
	// Job is the one whose evidence is to be read, if any.
	Job    string
	Record record
}

type response struct {
	// Stall is set in all but the last answer. It shows that the helper has made progress,
	// and says what is wrong if no other answer follows.
	Stall string

	Error    string
	Entries  []Entry
	Evidence []byte
	Damaged  []string // The paths of the segments that may have lost jobs.
}

const (
	diskStall = "its disk has not answered"
	lockStall = "another process has held its lock"
)

// Intercept takes over, and never returns, if this process is a helper. A program that uses
// a [Store] calls it first, in main or TestMain.
func Intercept() {
	if os.Getenv(envHelper) == "" {
		return
	}
	syscall.Umask(0o077)
	responses := json.NewEncoder(os.Stdout)
	var q request
	var last response
	err := json.NewDecoder(os.Stdin).Decode(&q)
	if err == nil {
		// If the command has gone, the write raises SIGPIPE, which ends the helper.
		f := folder{path: string(q.Folder), capBytes: q.CapBytes, progress: func(stall string) { _ = responses.Encode(response{Stall: stall}) }}
		last, err = f.serve(q)
	}
	if err != nil {
		last = response{Error: firstLine(err.Error())}
	}
	_ = responses.Encode(last)
	os.Exit(0)
}

func (f folder) serve(q request) (response, error) {
	switch q.Action {
	case actionRead:
		return f.read(q.Job)
	case actionFile:
		return response{}, f.file(q.Record)
	default:
		return response{}, f.locked(f.cleanUp)
	}
}

// firstLine drops the stack that Badger adds to its errors.
func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}

// A crash is the end of a helper that did not give its last answer.
type crashError struct{ error }

// ask has a helper serve a request.
func (s Store) callHelper(q request) (response, error) {
	path, err := s.Path()
	if err != nil {
		return response{}, err
	}
	q.Folder, q.CapBytes = []byte(path), cmp.Or(s.capBytes, CapBytes)
	found, err := runHelper(q, cmp.Or(s.timeout, DefaultPatience))
	if err != nil {
		verb := "read"
		if q.Action != actionRead {
			verb = "add to"
		}
		return response{}, fmt.Errorf("cannot %s the history of jobs in %s: %w", verb, path, err)
	}
	return found, nil
}

func runHelper(q request, timeout time.Duration) (response, error) {
	input, err := json.Marshal(q)
	if err != nil {
		return response{}, err
	}
	responses, writeEnd, err := os.Pipe()
	if err != nil {
		return response{}, err
	}
	defer responses.Close() //nolint:errcheck // It is only read.
	var stderr strings.Builder
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{"sluice-history"},
		Env:   append(os.Environ(), envHelper+"=1", "GOTRACEBACK=none"),
		Stdin: bytes.NewReader(input), Stdout: writeEnd, Stderr: &stderr,
		SysProcAttr: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL},
	}
	err = cmd.Start()
	_ = writeEnd.Close()
	if err != nil {
		return response{}, err
	}

	last, err := awaitResult(responses, timeout)
	if _, stalled := errors.AsType[stallError](err); stalled {
		// The store survives a kill at any moment. A disk may keep the helper even so.
		_ = cmd.Process.Kill()
		go cmd.Wait() //nolint:errcheck // It was killed.
		return response{}, err
	}
	exit := cmd.Wait()
	switch {
	case err != nil && strings.Contains(stderr.String(), "SIGBUS"):
		return response{}, crashError{errors.New("its disk is full, or has failed")}
	case err != nil:
		return response{}, crashError{fmt.Errorf("its helper process ended early (%w) %s", cmp.Or(exit, err), firstLine(stderr.String()))}
	case last.Error != "":
		return response{}, errors.New(last.Error)
	}
	return last, nil
}

// A stall is the silence of a helper that is still there.
type stallError struct{ error }

func awaitResult(responses *os.File, timeout time.Duration) (response, error) {
	decoder := json.NewDecoder(responses)
	for latest := (response{Stall: diskStall}); ; {
		var next response
		_ = responses.SetReadDeadline(time.Now().Add(timeout)) // A pipe takes one.
		err := decoder.Decode(&next)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return response{}, stallError{fmt.Errorf("%s for %v", latest.Stall, timeout)}
		}
		if err != nil || next.Stall == "" {
			return next, err
		}
		latest = next
	}
}
