// Package cgroup reads the limits that Linux control groups, of version 1 or 2, put on this process. cgroup.go finds
// the groups and their CPU quotas, and memory.go reads their memory limits.
package cgroup

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A Group is a control group that contains this process, directly or through a subgroup.
type Group struct {
	Dir string
	// V1 is set for a group of version 1.
	V1 bool
}

// Chain returns this process's group for a controller, such as "cpu" or "memory", and then each group above it that the
// process can see. The limits of all of them apply. The result is empty if the controller is not mounted. root is "/"
// except in tests.
func Chain(root, controller string) []Group {
	path, v1 := membership(root, controller)
	mounts, _ := os.ReadFile(filepath.Join(root, "proc/self/mountinfo")) // Without it no group can be found.
	var longest []Group
	for line := range strings.Lines(string(mounts)) {
		before, after, _ := strings.Cut(line, " - ")
		mount, source := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(source) < 3 || !mountHasController(source[0], source[2], controller, v1) {
			continue
		}
		// A container's mount may start at the container's own group instead of the root group.
		within, err := filepath.Rel(unescape(mount[3]), path)
		if err != nil || !filepath.IsLocal(within) {
			continue
		}
		top := filepath.Join(root, unescape(mount[4]))
		var chain []Group
		for ; within != "."; within = filepath.Dir(within) {
			chain = append(chain, Group{filepath.Join(top, within), v1})
		}
		chain = append(chain, Group{top, v1})
		if len(chain) > len(longest) {
			longest = chain
		}
	}
	return longest
}

// membership returns the path of this process's group. A controller is in version 2 unless a version 1 hierarchy has
// it.
func membership(root, controller string) (path string, v1 bool) {
	lines, _ := os.ReadFile(filepath.Join(root, "proc/self/cgroup")) // A kernel may have no groups.
	for line := range strings.Lines(string(lines)) {
		switch fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); {
		case len(fields) < 3:
		case slices.Contains(strings.Split(fields[1], ","), controller):
			return fields[2], true
		case fields[0] == "0":
			path = fields[2]
		}
	}
	return path, false
}

func mountHasController(fileSystem, options, controller string, v1 bool) bool {
	if v1 {
		return fileSystem == "cgroup" && slices.Contains(strings.Split(options, ","), controller)
	}
	return fileSystem == "cgroup2"
}

// unescape undoes the only four escapes that mountinfo uses.
var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace

// numbers returns the numbers at the start of one of the group's files. There are none if the file is missing or starts
// with "max".
func (g Group) numbers(name string) (numbers []int64) {
	text, _ := os.ReadFile(filepath.Join(g.Dir, name))
	for field := range strings.FieldsSeq(string(text)) {
		n, err := strconv.ParseInt(field, 10, 64)
		if err != nil {
			break
		}
		numbers = append(numbers, n)
	}
	return numbers
}

// A Quota is the CPU time that the processes of one group may use in total.
type Quota struct {
	// Group is the group's inode number, which is the same in every container of a host.
	Group uint64
	// Cores is the quota in whole cores, rounded up.
	Cores int
}

// Quotas returns the CPU quotas that apply to this process. root is as for [Chain].
func Quotas(root string) (quotas []Quota) {
	for _, g := range Chain(root, "cpu") {
		quotaAndPeriod := g.numbers("cpu.max")
		if g.V1 {
			quotaAndPeriod = append(g.numbers("cpu.cfs_quota_us"), g.numbers("cpu.cfs_period_us")...)
		}
		var stat unix.Stat_t
		if len(quotaAndPeriod) != 2 || min(quotaAndPeriod[0], quotaAndPeriod[1]) <= 0 || unix.Stat(g.Dir, &stat) != nil {
			continue
		}
		quota, period := quotaAndPeriod[0], quotaAndPeriod[1]
		quotas = append(quotas, Quota{Group: stat.Ino, Cores: int((quota + period - 1) / period)})
	}
	return quotas
}
