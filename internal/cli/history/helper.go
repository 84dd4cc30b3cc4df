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

// envHelper is set in the helper, which is this executable started again. The helper reads one request from its
// standard input, and writes progress responses and then a final response to its standard output.
const envHelper = "SLUICE_HISTORY_HELPER"

type action int

const (
	actionRead action = iota
	actionFile
	actionCleanUp
)

type request struct {
	Action   action
	Folder   []byte // Not a string, in which JSON would change a name that is not valid UTF-8.
	CapBytes int64
	Job      string // The job whose evidence is to be read, if any.
	Record   record
}

type response struct {
	// Stall is set in every response but the final one. It shows that the helper has made progress, and is the message
	// to show if no further response arrives.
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

// Intercept serves a request and exits if this process is a helper, and otherwise returns at once. A program that uses
// a [Store] must call it first, in main or TestMain.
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
		// If the parent process has exited, the write raises SIGPIPE, which ends the helper.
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

// firstLine drops the stack trace that Badger adds to its errors.
func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}

// A crashError means that the helper ended without its final response.
type crashError struct{ error }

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
		// The store survives a kill at any moment. A hung disk may keep the killed helper alive, so do not wait for it.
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

// A stallError means that the helper is still running but has stopped making progress.
type stallError struct{ error }

// awaitResult returns the helper's final response. The timeout starts again at each progress response.
func awaitResult(responses *os.File, timeout time.Duration) (response, error) {
	decoder := json.NewDecoder(responses)
	for latest := (response{Stall: diskStall}); ; {
		var next response
		_ = responses.SetReadDeadline(time.Now().Add(timeout)) // Pipes support deadlines.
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
