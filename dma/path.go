package dma

import "github.com/sluice/sluice/internal/base/region"

// A Path is the way that a copy's bytes went. The zero Path is "none".
type Path struct{ path region.Path }

// String returns one of these names. Later releases may add more.
//
//	memcpy      within one rank's host memory
//	mapped      one memcpy between the host memories of two ranks of a host
//	gpu         within a GPU, or between two of one rank that lack peer access
//	gpu-peer    directly between two GPUs of one rank
//	gpu-ipc     between the GPUs of two ranks of a host, by CUDA IPC
//	host-gpu    between a rank's host memory and one of its GPUs
//	staged-host a fill or a reduction in a rank's own GPU, computed on the host
//	tcp, shm, ucx
//	            host memory streamed over that network
//	staged-tcp, staged-shm, staged-ucx
//	            GPU memory streamed over that network, through page-locked buffers
//	ucx-put     host memory, by RDMA writes
//	gpudirect   RDMA writes from or to a GPU
func (p Path) String() string { return p.path.String() }
