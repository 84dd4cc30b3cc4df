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

type task int

const (
	taskRead task = iota
	taskFile
	taskTidy
)

type request struct {
	Task     task
	Folder   []byte // As a string, JSON would change a name that is not UTF-8.
	CapBytes int64
	// Job is the one whose evidence is to be read, if any.
	Job    string
	Record record
}

type answer struct {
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
	answers := json.NewEncoder(os.Stdout)
	var q request
	var last answer
	err := json.NewDecoder(os.Stdin).Decode(&q)
	if err == nil {
		// If the command has gone, the write raises SIGPIPE, which ends the helper.
		f := folder{path: string(q.Folder), capBytes: q.CapBytes, progress: func(stall string) { _ = answers.Encode(answer{Stall: stall}) }}
		last, err = f.serve(q)
	}
	if err != nil {
		last = answer{Error: firstLine(err.Error())}
	}
	_ = answers.Encode(last)
	os.Exit(0)
}

func (f folder) serve(q request) (answer, error) {
	switch q.Task {
	case taskRead:
		return f.read(q.Job)
	case taskFile:
		return answer{}, f.file(q.Record)
	default:
		return answer{}, f.locked(f.tidy)
	}
}

// firstLine drops the stack that Badger adds to its errors.
func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}

// A crash is the end of a helper that did not give its last answer.
type crash struct{ error }

// ask has a helper serve a request.
func (s Store) ask(q request) (answer, error) {
	path, err := s.Path()
	if err != nil {
		return answer{}, err
	}
	q.Folder, q.CapBytes = []byte(path), cmp.Or(s.capBytes, CapBytes)
	found, err := runHelper(q, cmp.Or(s.patience, DefaultPatience))
	if err != nil {
		verb := "read"
		if q.Task != taskRead {
			verb = "add to"
		}
		return answer{}, fmt.Errorf("cannot %s the history of jobs in %s: %w", verb, path, err)
	}
	return found, nil
}

func runHelper(q request, patience time.Duration) (answer, error) {
	input, err := json.Marshal(q)
	if err != nil {
		return answer{}, err
	}
	answers, theirs, err := os.Pipe()
	if err != nil {
		return answer{}, err
	}
	defer answers.Close() //nolint:errcheck // It is only read.
	var lastWords strings.Builder
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{"sluice-history"},
		Env:   append(os.Environ(), envHelper+"=1", "GOTRACEBACK=none"),
		Stdin: bytes.NewReader(input), Stdout: theirs, Stderr: &lastWords,
		SysProcAttr: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL},
	}
	err = cmd.Start()
	_ = theirs.Close()
	if err != nil {
		return answer{}, err
	}

	last, err := awaitLast(answers, patience)
	if _, stalled := errors.AsType[stall](err); stalled {
		// The store survives a kill at any moment. A disk may keep the helper even so.
		_ = cmd.Process.Kill()
		go cmd.Wait() //nolint:errcheck // It was killed.
		return answer{}, err
	}
	exit := cmd.Wait()
	switch {
	case err != nil && strings.Contains(lastWords.String(), "SIGBUS"):
		return answer{}, crash{errors.New("its disk is full, or has failed")}
	case err != nil:
		return answer{}, crash{fmt.Errorf("its helper process ended early (%w) %s", cmp.Or(exit, err), firstLine(lastWords.String()))}
	case last.Error != "":
		return answer{}, errors.New(last.Error)
	}
	return last, nil
}

// A stall is the silence of a helper that is still there.
type stall struct{ error }

func awaitLast(answers *os.File, patience time.Duration) (answer, error) {
	decoder := json.NewDecoder(answers)
	for latest := (answer{Stall: diskStall}); ; {
		var next answer
		_ = answers.SetReadDeadline(time.Now().Add(patience)) // A pipe takes one.
		err := decoder.Decode(&next)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return answer{}, stall{fmt.Errorf("%s for %v", latest.Stall, patience)}
		}
		if err != nil || next.Stall == "" {
			return next, err
		}
		latest = next
	}
}
