package cgroup

import (
	"os"
	"slices"
	"testing"
	"testing/fstest"
)

// machine returns a root folder that holds the given files.
func machine(t *testing.T, files map[string]string) string {
	t.Helper()
	tree := fstest.MapFS{}
	for name, text := range files {
		tree[name] = &fstest.MapFile{Data: []byte(text)}
	}
	root := t.TempDir()
	if err := os.CopyFS(root, tree); err != nil {
		t.Fatal(err)
	}
	return root
}

const (
	mountV2 = "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
	mountV1 = "37 36 0:33 /docker/a\\040b /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
)

func TestQuotas(t *testing.T) {
	for name, c := range map[string]struct {
		files map[string]string
		cores []int
	}{
		"a pod": {map[string]string{
			"proc/self/cgroup": "0::/\n", "proc/self/mountinfo": mountV2, "sys/fs/cgroup/cpu.max": "250000 100000\n",
		}, []int{3}},
		"a step within a job": {map[string]string{
			"proc/self/cgroup": "0::/job/step/task\n", "proc/self/mountinfo": mountV2,
			"sys/fs/cgroup/job/cpu.max": "800000 100000\n", "sys/fs/cgroup/job/step/cpu.max": "max 100000\n",
			"sys/fs/cgroup/job/step/task/cpu.max": "50000 100000\n",
		}, []int{1, 8}},
		"version 1, mounted from the container's own group": {map[string]string{
			"proc/self/cgroup": "3:cpuset:/\n2:cpu,cpuacct:/docker/a b\n0::/\n", "proc/self/mountinfo": mountV2 + mountV1,
			"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "400000\n", "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
		}, []int{4}},
		"version 1 with no quota": {map[string]string{
			"proc/self/cgroup": "2:cpu,cpuacct:/docker/a b\n", "proc/self/mountinfo": mountV1,
			"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "-1\n", "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
		}, nil},
		"a mount of another group": {map[string]string{
			"proc/self/cgroup": "2:cpu,cpuacct:/docker/c\n", "proc/self/mountinfo": mountV1,
			"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "400000\n", "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
		}, nil},
		"no control groups": {nil, nil},
	} {
		var cores []int
		groups := map[uint64]bool{}
		for _, q := range Quotas(machine(t, c.files)) {
			cores, groups[q.Group] = append(cores, q.Cores), true
		}
		if !slices.Equal(cores, c.cores) || len(groups) != len(cores) {
			t.Errorf("%s: quotas of %v cores in %d groups, want %v, each in its own", name, cores, len(groups), c.cores)
		}
	}
}
