package cgroup

import (
	"maps"
	"slices"
	"testing"
)

func TestCaps(t *testing.T) {
	const unlimitedV1 = "9223372036854771712"
	v2 := func(path string, files map[string]string) map[string]string {
		all := map[string]string{"proc/self/cgroup": "0::" + path + "\n", "proc/self/mountinfo": mountV2}
		for name, text := range files {
			all["sys/fs/cgroup/"+name] = text + "\n"
		}
		return all
	}
	v1 := func(changes map[string]string) map[string]string {
		all := map[string]string{
			"proc/self/cgroup":    "4:memory:/docker/a\n0::/\n",
			"proc/self/mountinfo": mountV2 + "38 36 0:34 /docker/a /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n",
		}
		files := map[string]string{"memory.limit_in_bytes": unlimitedV1, "memory.usage_in_bytes": "600", "memory.swappiness": "60"}
		maps.Copy(files, changes)
		for name, text := range files {
			all["sys/fs/cgroup/memory/"+name] = text + "\n"
		}
		return all
	}
	for name, c := range map[string]struct {
		files map[string]string
		swap  int64
		want  [][2]int64
	}{
		"a pod, whose file cache can be dropped but not its shared memory": {v2("/", map[string]string{
			"memory.max": "1000", "memory.current": "900", "memory.stat": "file 500\nshmem 200\nactive_file 100\ninactive_file 200\nslab_reclaimable 10",
		}), 0, [][2]int64{{1000, 410}}},
		"a task within a job that other tasks have filled": {v2("/job/step/task", map[string]string{
			"job/memory.max": "8000", "job/memory.current": "7950", "job/step/memory.max": "max",
			"job/step/task/memory.max": "1000", "job/step/task/memory.current": "100",
		}), 0, [][2]int64{{1000, 900}, {8000, 50}}},
		"swap that an outer group caps": {v2("/job/task", map[string]string{
			"job/memory.swap.max": "300", "job/memory.swap.current": "100",
			"job/task/memory.swap.max": "max", "job/task/memory.max": "1000", "job/task/memory.current": "1000",
		}), 5000, [][2]int64{{1000, 200}}},
		"above the cap":    {v2("/", map[string]string{"memory.max": "1000", "memory.current": "1100"}), 0, [][2]int64{{1000, 0}}},
		"version 2, none":  {v2("/", map[string]string{"memory.max": "max", "memory.current": "900"}), 0, nil},
		"version 1, none":  {v1(map[string]string{"memory.stat": "hierarchical_memory_limit " + unlimitedV1}), 0, nil},
		"no control group": {nil, 0, nil},
		"version 1": {v1(map[string]string{
			"memory.limit_in_bytes": "1000", "memory.stat": "inactive_file 1\ntotal_inactive_file 50\ntotal_active_file 20",
		}), 7, [][2]int64{{1000, 477}}},
		"version 1, capped outside the container": {v1(map[string]string{"memory.stat": "hierarchical_memory_limit 800"}), 0, [][2]int64{{800, 200}}},
		"version 1, with memory and swap capped together": {v1(map[string]string{
			"memory.limit_in_bytes": "1000", "memory.memsw.usage_in_bytes": "700", "memory.stat": "hierarchical_memsw_limit 1200",
		}), 5000, [][2]int64{{1000, 500}}},
		"version 1, never swapped": {v1(map[string]string{"memory.limit_in_bytes": "1000", "memory.swappiness": "0"}), 5000, [][2]int64{{1000, 400}}},
	} {
		var got [][2]int64
		for _, found := range Caps(Chain(machine(t, c.files), "memory"), c.swap) {
			got = append(got, [2]int64{found.LimitBytes, found.RoomBytes})
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: limits and rooms are %v, want %v", name, got, c.want)
		}
	}
}
