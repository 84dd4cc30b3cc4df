package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/transport"
)

// A rootLauncher holds the rendezvous at a Server that rank 0 runs. The Server and the connections to it last
// for only one Exchange, so an idle job keeps none of them open.
type rootLauncher struct {
	rank, size int
	secret     []byte
	// Rank 0 calls listen. The other ranks call locate, which returns the addresses at which rank 0 may be.
	listen func() (*transport.Sockets, error)
	locate func(context.Context) ([]string, error)
	// listening is set if rank 0 is known to be listening already.
	listening bool

	lifetime context.Context // Close ends it, and with it any Exchange.
	cancel   context.CancelFunc
	// busy counts each Exchange until its Server has shut down.
	busy sync.WaitGroup

	// abort, if it is set, asks the launcher to kill every rank. See Verdict.
	abort    func()
	aborting atomic.Bool
	aborted  chan struct{} // It is closed when abort has returned.
}

func newRootLauncher(rank, size int, secret []byte) *rootLauncher {
	r := &rootLauncher{rank: rank, size: size, secret: secret, aborted: make(chan struct{})}
	r.lifetime, r.cancel = context.WithCancel(context.Background())
	return r
}

// useRoot makes the job hold its rendezvous at rank 0. Rank 0 listens at the IP address own, on the first of the ports
// that is free. The other ranks call host to find out where to connect.
func (j *Job) useRoot(host func(context.Context) (string, error), own string, ports *rootPorts) {
	r := newRootLauncher(j.Rank, j.Size, j.Secret)
	r.listen = func() (sockets *transport.Sockets, err error) {
		for _, port := range ports.candidates {
			sockets, err = transport.Listen("tcp", net.JoinHostPort(own, strconv.Itoa(port)))
			if errors.Is(err, syscall.EADDRNOTAVAIL) {
				// The address is not this host's, so the other ranks must be reaching it through NAT.
				sockets, err = transport.Listen("tcp", ":"+strconv.Itoa(port))
			}
			if !errors.Is(err, syscall.EADDRINUSE) {
				return sockets, err
			}
		}
		return nil, fmt.Errorf("%w; give every rank a %s with a free port", err, envRoot)
	}
	r.locate = func(ctx context.Context) (addrs []string, err error) {
		name, err := host(ctx)
		for _, port := range ports.candidates {
			addrs = append(addrs, net.JoinHostPort(name, strconv.Itoa(port)))
		}
		return addrs, err
	}
	j.Launcher = r
	j.root = ports
}

// listenHost returns where rank 0 must listen to be reached at host. If host is a name, it returns "" for all
// addresses, because a host's own name often resolves to loopback on that host.
func listenHost(host string) string {
	if _, err := netip.ParseAddr(host); err == nil || isLoopback(host) {
		return host
	}
	return ""
}

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && ip.IsLoopback()
}

func (r *rootLauncher) Exchange(ctx context.Context, addrs []byte, outlives bool) ([][]byte, error) {
	r.busy.Add(1)
	defer r.busy.Done()
	var launcher Launcher = newClient("rank 0", r.dial, r.rank, r.size)
	if r.rank == 0 {
		sockets, err := r.listen()
		if err != nil {
			return nil, fmt.Errorf("listen for the other ranks: %w", err)
		}
		s := newServer(sockets, r.size, 1, r.secret, auth.NewKey(r.secret))
		launcher = &localLauncher{round: s.round, describeConns: s.describeConns}
		defer r.stopServer(s)
	}
	leave := func() { _ = launcher.Close() }
	defer leave()
	defer context.AfterFunc(r.lifetime, leave)()
	return launcher.Exchange(ctx, addrs, outlives)
}

// stopServer frees the port at once, and lets each rank read its reply and disconnect.
// Once Close has been called, the ranks get only replyTimeout to do so.
func (r *rootLauncher) stopServer(s *Server) {
	_ = s.stopAccepting()
	r.busy.Go(func() {
		defer afterGrace(r.lifetime, s.shutdownConns)()
		s.serving.Wait()
	})
}

// abortDelay gives the launcher time to forward the watchdog's report, since MPICH drops any output
// that it has not read when it aborts. It is shorter than the time in which a rank exits after a verdict.
const abortDelay = time.Second

// Verdict asks the launcher to kill the job if some rank may not be able to exit by itself.
// Slurm would otherwise wait for a stopped rank until the job's time limit.
func (r *rootLauncher) Verdict(culprits []int, fatal bool) {
	if r.abort == nil || !fatal || len(culprits) == 0 {
		return
	}
	if r.aborting.CompareAndSwap(false, true) {
		time.AfterFunc(abortDelay, func() {
			defer close(r.aborted)
			r.abort()
		})
	}
}

func (*rootLauncher) Fate(int) (string, bool) { return "", false }

func (r *rootLauncher) Close() error {
	r.cancel()
	r.busy.Wait()
	if r.aborting.Load() {
		<-r.aborted // The process must not exit before it has asked for the abort.
	}
	return nil
}

// Under a plain srun or torchrun, rank 0 listens on one of stepPorts ports, which are hashed from the ID of the Slurm
// step or of the job. The range lies below the ports that Linux and Kubernetes assign.
const (
	lowestPort, portRange = 20000, 10000
	stepPorts             = 4
)

// rootPorts are the ports at which the other ranks look for rank 0. It listens on the first that is free.
type rootPorts struct {
	candidates []int
	// named is set if the user chose the port.
	named bool
}

func portsOf(step string) *rootPorts {
	ports := make([]int, stepPorts)
	for i := range ports {
		ports[i] = lowestPort + (int(crc32.ChecksumIEEE([]byte(step))%portRange)+i)%portRange
	}
	return &rootPorts{candidates: ports}
}

// RestrictPorts sets j.Ports, and must be called before the rank listens anywhere. It reserves the ports of the
// rendezvous, because the ranks on rank 0's host open their own listeners first and could take them.
func (j *Job) RestrictPorts(ports transport.Ports) {
	j.Ports = ports
	if !ports.Confined() || j.root == nil {
		return
	}
	if !j.root.named {
		// Listeners fill a range from the bottom, so other jobs are least likely to hold its top.
		// At most a quarter of a small range is set aside.
		j.root.candidates = make([]int, min(stepPorts, max((ports.High-ports.Low+1)/4, 1)))
		for i := range j.root.candidates {
			j.root.candidates[i] = ports.High - i
		}
	}
	j.Ports.Reserved = j.root.candidates
}
