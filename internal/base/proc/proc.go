// Package proc reads information about processes from /proc. proc.go describes any process, identity.go detects that
// one has exited, and self.go acts on the calling process.
package proc

import (
	"bytes"
	"cmp"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// These are some of the values of Process.State.
const (
	Stopped = 'T'
	Traced  = 't'
	Zombie  = 'Z'
)

// A Process holds the fields of /proc/PID/stat. It may be out of date as soon as it is read.
type Process struct {
	PID, Parent, Group, Session int
	State                       byte
	caught                      uint64 // Bit n-1 is set if signal n has a handler.
	ignored                     uint64 // Bit n-1 is set if signal n is ignored.
	hasTerminal                 bool
	threads                     int
	startTicks                  int
}

// Catches reports whether the process has a handler for a signal.
func (p Process) Catches(sig syscall.Signal) bool { return p.caught>>(sig-1)&1 == 1 }

// IsInteractiveShell reports whether the process looks like a shell with job control, which has a terminal and ignores
// SIGTSTP.
func (p Process) IsInteractiveShell() bool {
	return p.hasTerminal && p.ignored>>(syscall.SIGTSTP-1)&1 == 1
}

// Read returns the process with the given ID, or false if it does not exist.
func Read(pid int) (Process, bool) {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	if err != nil {
		return Process{}, false
	}
	// The name, in parentheses, may contain any character. The later fields are numbered as in proc_pid_stat(5).
	const state, parent, group, session, terminal, threads, start, sigignore, sigcatch = 3, 4, 5, 6, 7, 20, 22, 33, 34
	nameEnd := bytes.LastIndexByte(stat, ')')
	fields := strings.Fields(string(stat[nameEnd+1:]))
	if len(fields) <= sigcatch-state {
		return Process{}, false
	}
	number := func(field int) int {
		n, _ := strconv.Atoi(fields[field-state])
		return n
	}
	return Process{
		PID: pid, Parent: number(parent), Group: number(group), Session: number(session),
		State: fields[0][0], caught: uint64(number(sigcatch)),
		ignored: uint64(number(sigignore)), hasTerminal: number(terminal) != 0, threads: number(threads), startTicks: number(start),
	}, true
}

// All lists every visible process. It scans all of /proc, because not every kernel has the "children" files.
func All() []Process {
	entries, _ := os.ReadDir("/proc") // After an error, this still returns the entries that it has read.
	var all []Process
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p, ok := Read(pid); ok {
				all = append(all, p)
			}
		}
	}
	return all
}

// Family returns the processes that match, and all of their descendants.
func Family(match func(Process) bool) []Process {
	var found []Process
	children := map[int][]Process{}
	for _, p := range All() {
		if match(p) {
			found = append(found, p)
		} else {
			children[p.Parent] = append(children[p.Parent], p)
		}
	}
	for i := 0; i < len(found); i++ {
		pid := found[i].PID
		found = append(found, children[pid]...)
		delete(children, pid)
	}
	return found
}

// Ancestors yields this process's parent, that one's parent and so on, as far as /proc shows them.
func Ancestors(yield func(Process) bool) {
	for p, found := Read(os.Getppid()); found && yield(p); {
		p, found = Read(p.Parent)
	}
}

// Title returns the first argument of a process's command line, which daemons replace with a
// description of themselves. It is "" if that cannot be read.
func Title(pid int) string {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline")
	title, _, _ := strings.Cut(string(text), "\x00")
	return title
}

// Environment returns a function like os.Getenv for the variables with which a process was started. If they cannot be
// read, as for another user's process, they are all empty.
func Environment(pid int) func(name string) string {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/environ")
	entries := strings.Split(string(text), "\x00")
	return func(name string) string {
		for _, entry := range entries {
			if value, found := strings.CutPrefix(entry, name+"="); found {
				return value
			}
		}
		return ""
	}
}

// Peer returns the PID and the user of the process at the other end of a Unix socket.
func Peer(conn syscall.Conn) (peer *unix.Ucred, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	closed := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	return peer, cmp.Or(closed, err)
}
