package region

// A Path is the way that a copy's bytes went. Its number travels between ranks.
type Path uint8

// The paths. Package dma says what each one means.
const (
	PathNone Path = iota
	PathMemcpy
	PathMapped
	PathGPU
	PathHostGPU
	PathStagedHost
	PathPeer
	PathIPC
	// PathStreamed and PathStaged are bases: add a transport.Network to get the path over that network.
	PathStreamed  Path = 8
	PathStaged    Path = 12
	PathPut       Path = 16
	PathGPUDirect Path = 17
	// Paths is the number of paths.
	Paths = 18
)

var pathNames = [Paths]string{
	"none", "memcpy", "mapped", "gpu", "host-gpu", "staged-host", "gpu-peer", "gpu-ipc",
	PathStreamed: "shm", "tcp", "sim", "ucx",
	PathStaged: "staged-shm", "staged-tcp", "staged-sim", "staged-ucx",
	PathPut: "ucx-put", PathGPUDirect: "gpudirect",
}

func (p Path) String() string { return pathNames[p] }
