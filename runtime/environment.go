package runtime

import (
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/proc"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/ucx"
	"github.com/sluice/sluice/internal/observe/logging"
)

// spinTime is about the cost of ten sleeps and wake-ups, so a wait that spins in
// vain loses little, and it outlasts the gaps in a stream of large copies.
const spinTime = 500 * time.Microsecond

// An environment is all that a Runtime takes from its process and its machine.
// Tests give each of several ranks one of its own.
type environment struct {
	job rendezvous.Job
	// ownsProcess has the rank answer "sluice status", and record trouble unasked.
	ownsProcess bool
	// args is the value of SLUICE_ARGS.
	args   string
	stderr io.Writer
	// machine is the same for ranks that share cores, whatever their nodes.
	machine   string
	container container
	cores     cores
	spin      time.Duration
	// processorTime returns how much the process has used.
	processorTime func() time.Duration
	// cuda is the driver's library, or "" for the usual one. Nil sensors are NVML's.
	cuda      string
	sensors   device.Sensors
	rdmaPorts func() []string

	// listen opens the data path's transports, best first, and the watchdog's
	// endpoint. It is nil for the usual ones.
	listen func(networks []string, bell transport.Bell) ([]transport.Transport, transport.Endpoint, error)
	memory mem.System
	// memoryCard changes how this rank's memory is advertised, if it is set.
	memoryCard func(*mem.Address)
	exit       func(status int)
	stop       func()
}

func processEnvironment(job rendezvous.Job) environment {
	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return environment{
		job: job, args: os.Getenv("SLUICE_ARGS"), stderr: logging.Stderr(),
		machine: strings.TrimSpace(string(bootID)), cores: ownCores(), spin: spinTime, processorTime: processorTime,
		rdmaPorts: ucx.RDMAPorts, container: ownContainer(), exit: os.Exit, stop: proc.StopSelf, memory: mem.Kernel(),
	}
}

func processorTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used) // Every kernel has this clock.
	return time.Duration(used.Nano())
}

func guestEnvironment(guest rendezvous.Guest) environment {
	env := processEnvironment(guest.Job)
	env.stderr, env.exit, env.stop = guest.Stderr, func(int) {}, func() {}
	return env
}
