package cgroup

import "golang.org/x/sys/unix"

// A Quota is the processor time that the processes of one group may use between them.
type Quota struct {
	// Group is the group's inode number, which is the same in every container of a machine.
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
