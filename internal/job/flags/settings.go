// Package flags turns Go options, SLUICE_ARGS and a command line into the runtime's [Settings]. docs/flags.md is the
// reference for users.
//
// parse.go applies the three sources in order, and shellwords.go splits SLUICE_ARGS. table.go defines Sluice's flags,
// whose values are parsed in values.go, size.go, levels.go and ranks.go. realm.go lists the Realm flags that are
// accepted and ignored, unknown.go handles all other flags, and suggest.go finds the likely meaning of a misspelt word.
package flags

import (
	"time"

	"github.com/sluice/sluice/internal/net/transport"
)

// Settings holds the value of every flag.
type Settings struct {
	BufferCount int   // -gex:obcount; Parse turns 0 into 1.
	BufferSize  int64 // -gex:obsize, in bytes.
	Reclaim     bool  // -gex:reclaim
	BindCUDA    bool  // -gex:bindcuda
	Batch       bool  // -gex:batch
	Checksum    bool  // -gex:cksum

	CPUs      int      // -ll:cpu; 0 means choose from the host's cores.
	GPUs      int      // -ll:gpu; -1 means a share of the host's GPUs.
	GPUIDs    []int    // -ll:gpu_ids; after Parse, nil or exactly GPUs long.
	HostLimit int64    // -ll:csize, in bytes; -1 means grow on demand.
	GPULimit  int64    // -ll:fsize, likewise.
	Networks  []string // -ll:networks; after Parse, some of SHM, UCX and TCP, or nil for the best available.
	InFlight  int      // -ll:inflight

	Interfaces []string        // -ll:interfaces, for package topology.
	TCPStreams int             // -ll:tcp_streams
	Ports      transport.Ports // -ll:ports
	TLS        bool            // -ll:tls

	Levels  Levels // -level
	LogFile string // -logfile, for logging.Open.
	Ranks   Ranks  // -wd:diagnose; see Diagnoses.

	Warn    time.Duration // -wd:warn; after Parse, at most Timeout.
	Timeout time.Duration // -wd:timeout
	Idle    time.Duration // -wd:idle; 0 is off.
	Grace   time.Duration // -wd:grace
	Action  string        // -wd:action
	Report  string        // -wd:report; "" means write none.
	Journal string        // -wd:journal; "" means start at the first warning or verdict.
}

// The values of Settings.Networks.
const (
	SHM = "shm"
	UCX = "ucx"
	TCP = "tcp"
)

// JournalOff is the value of Settings.Journal that records nothing.
const JournalOff = "off"

// The values of Settings.Action.
const (
	ActionExit   = "exit"
	ActionError  = "error"
	ActionWarn   = "warn"
	ActionFreeze = "freeze"
)

// The upper bounds of the settings are far above any real need. They make a typing mistake an error instead of a huge
// allocation.
const (
	maxBufferCount = 1 << 20
	minBufferSize  = 4 * kib
	maxBufferSize  = 1 * gib
	maxPoolBytes   = 1 * tib // BufferCount × BufferSize.
	maxInFlight    = 1 << 24

	maxCPUs = 4096
	maxGPUs = 256
)

// MaxBulkConnections is the most connections over which a rank spreads its large copies to one peer.
const MaxBulkConnections = 63

// DefaultGrace is the default of -wd:grace, and also its least value.
const DefaultGrace = 2 * time.Second

// Defaults returns the settings of a job that was given no options or flags.
func Defaults() Settings {
	return Settings{
		BufferCount: 64,
		BufferSize:  256 * kib,
		Reclaim:     true,
		BindCUDA:    true,
		Batch:       true,
		GPUs:        -1,
		HostLimit:   -1,
		GPULimit:    -1,
		InFlight:    32768,
		TCPStreams:  1,
		Warn:        10 * time.Second,
		Timeout:     60 * time.Second,
		Grace:       DefaultGrace,
		Action:      ActionExit,
	}
}
