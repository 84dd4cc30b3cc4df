package doctor

import (
	"os"
	goruntime "runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/job/networks"
	"github.com/sluice/sluice/runtime"
)

// unlimited is the value of a limit that is not set.
const unlimited = -1

// A Rank is one rank's survey of its GPUs, transports and limits.
type Rank struct {
	Rank int    `json:"rank"`
	Host string `json:"host"`
	networks.Placement
	// System names the kernel, the processor and the build.
	System string `json:"system"`
	// GPUs are the ordinals of the GPUs that the rank uses. If there are none, NoGPU says why.
	GPUs        []int      `json:"gpus"`
	VisibleGPUs []gpu.Info `json:"visible_gpus"`
	NoGPU       string     `json:"no_gpu,omitempty"`
	// Undescribed has an error for each GPU that the driver could not describe. VisibleGPUs leaves those out.
	Undescribed []string `json:"undescribed_gpus,omitempty"`
	Limits      Limits   `json:"limits"`
}

// Limits bound what a rank can use. One that is not set is -1.
type Limits struct {
	Cores             int   `json:"cores"`
	MemoryBytes       int64 `json:"memory_bytes"`
	Descriptors       int64 `json:"descriptors"`
	LockedBytes       int64 `json:"locked_bytes"`
	AddressSpaceBytes int64 `json:"address_space_bytes"`
	PoolBuffers       int   `json:"pool_buffers"`
	PoolBufferBytes   int64 `json:"pool_buffer_bytes"`
}

// A job holds every rank's survey.
type job []Rank

func survey(rt *runtime.Runtime, raw *rawDriver) Rank {
	var (
		system unix.Utsname
		host   unix.Sysinfo_t
	)
	// These fail only for a bad pointer.
	_, _ = unix.Uname(&system), unix.Sysinfo(&host)
	pool := rt.Stats().Pool
	r := Rank{
		Rank: rt.Rank(), Placement: networks.PlacementOf(rt),
		System: "Linux " + unix.ByteSliceToString(system.Release[:]) + ", " + goruntime.GOARCH + ", " + goruntime.Version(),
		Limits: Limits{
			Cores: goruntime.GOMAXPROCS(0), MemoryBytes: int64(host.Totalram) * int64(host.Unit),
			Descriptors: softLimit(unix.RLIMIT_NOFILE), LockedBytes: softLimit(unix.RLIMIT_MEMLOCK), AddressSpaceBytes: softLimit(unix.RLIMIT_AS),
			PoolBuffers: pool.Count, PoolBufferBytes: pool.BufferBytes,
		},
	}
	r.Host, _ = os.Hostname()
	memories, err := rt.GPUMemories()
	if err == nil {
		r.Undescribed, err = raw.open()
	}
	r.VisibleGPUs = raw.visible
	if err != nil {
		r.NoGPU = err.Error()
		return r
	}
	for _, memory := range memories {
		ordinal, _ := memory.GPU()
		r.GPUs = append(r.GPUs, ordinal)
	}
	return r
}

// keepEmptyLists makes empty lists appear as [] in JSON. They arrive from other ranks as nil, which would be null.
func (j job) keepEmptyLists() {
	for rank := range j {
		r := &j[rank]
		r.GPUs, r.VisibleGPUs = append([]int{}, r.GPUs...), append([]gpu.Info{}, r.VisibleGPUs...)
		for i, g := range r.VisibleGPUs {
			r.VisibleGPUs[i].Peers = append([]int{}, g.Peers...)
		}
	}
}

func softLimit(resource int) int64 {
	var limit unix.Rlimit
	if unix.Getrlimit(resource, &limit) != nil || limit.Cur == unix.RLIM_INFINITY {
		return unlimited
	}
	return int64(limit.Cur)
}

// uuid returns the UUID of an endpoint's GPU, which is the same on every rank, or "" for host memory.
func (j job) uuid(at endpoint) string {
	visible := j[at.rank].VisibleGPUs
	if i := slices.IndexFunc(visible, func(g gpu.Info) bool { return g.Ordinal == at.gpu }); i >= 0 && at.kind == onGPU {
		return visible[i].UUID
	}
	return ""
}
