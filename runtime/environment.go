package runtime

import (
	"io"
	"os"
	goruntime "runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/boot"
	"github.com/sluice/sluice/internal/flags"
	"github.com/sluice/sluice/internal/mem"
	"github.com/sluice/sluice/internal/transport"
	"github.com/sluice/sluice/internal/transport/shm"
	"github.com/sluice/sluice/internal/transport/tcp"
	"github.com/sluice/sluice/internal/transport/ucx"
)

// spinTime is about the cost of ten sleeps and wake-ups, so a wait that spins in
// vain loses little, and it outlasts the gaps in a stream of large copies.
const spinTime = 500 * time.Microsecond

// An environment is all that a Runtime takes from its process and its machine.
// Tests give each of several ranks one of its own.
type environment struct {
	job boot.Job
	// ownsProcess has the rank answer "sluice status", and record trouble unasked.
	ownsProcess bool
	// args is the value of SLUICE_ARGS.
	args   string
	stderr io.Writer
	// machine is the same for ranks that share cores, whatever their nodes.
	machine   string
	container container
	cores     int
	spin      time.Duration
	// cuda is the driver's library, or "" for the usual one. Nil sensors are NVML's.
	cuda      string
	sensors   gpu.Sensors
	rdmaPorts func() []string

	// listen opens the data path's transports, best first, and the watchdog's
	// endpoint. It is nil for the usual ones.
	listen func(networks []string, bell transport.Bell) ([]transport.Transport, transport.Endpoint, error)
	// memoryCard changes how this rank's memory is advertised, if it is set.
	memoryCard func(*mem.Card)
	exit       func(status int)
	stop       func()
}

func processEnvironment(job boot.Job) environment {
	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return environment{
		job: job, args: os.Getenv("SLUICE_ARGS"), stderr: os.Stderr,
		machine: strings.TrimSpace(string(bootID)), cores: goruntime.GOMAXPROCS(0), spin: spinTime,
		rdmaPorts: ucx.RDMAPorts, container: ownContainer(), exit: os.Exit, stop: stopProcess,
	}
}

func guestEnvironment(guest boot.Guest) environment {
	env := processEnvironment(guest.Job)
	env.stderr, env.exit, env.stop = guest.Stderr, func(int) {}, func() {}
	return env
}

// stopProcess returns once the process has been continued. The signal goes to the
// calling thread, which another's would let run on for a moment.
func stopProcess() {
	goruntime.LockOSThread()
	defer goruntime.UnlockOSThread()
	_ = syscall.Tgkill(syscall.Getpid(), syscall.Gettid(), syscall.SIGSTOP)
}

func allows(networks []string, name string) bool {
	return networks == nil || slices.Contains(networks, name)
}

func (b *builder) listenSockets(networks []string, bell transport.Bell) (transports []transport.Transport, _ transport.Endpoint, err error) {
	defer func() {
		if err != nil {
			for _, t := range transports {
				_ = t.Close()
			}
		}
	}()
	if allows(networks, flags.SHM) {
		t, err := shm.New(bell)
		if err != nil {
			return transports, nil, err
		}
		transports = append(transports, t)
	}
	var overUCX transport.Transport
	if overUCX, b.noUCX, err = b.openUCX(); err != nil {
		return transports, nil, err
	}
	if overUCX != nil {
		transports = append(transports, overUCX)
	}
	if allows(networks, flags.TCP) {
		t, err := tcp.New(b.situation.hosts, bell)
		if err != nil {
			return transports, nil, err
		}
		transports = append(transports, t)
	}
	endpoint, err := tcp.Listen(b.situation.hosts)
	return transports, endpoint, err
}
