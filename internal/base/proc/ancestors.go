package proc

import (
	"os"
	"slices"
	"strconv"
	"strings"
)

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

// Environment returns the variables with which a process was started, in the manner of
// os.Getenv. It has none if they cannot be read, as those of another user cannot.
func Environment(pid int) func(name string) string {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/environ")
	entries := strings.Split(string(text), "\x00")
	return func(name string) string {
		at := slices.IndexFunc(entries, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
		if at < 0 {
			return ""
		}
		return entries[at][len(name)+1:]
	}
}
