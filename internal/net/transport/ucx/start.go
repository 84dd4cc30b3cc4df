//go:build cgo

package ucx

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/net/transport"
)

// restartTime is the least time between attempts to start UCX, each of which opens all its devices.
const restartTime = 10 * time.Second

// untilStarted is like sync.OnceValue, except that it calls start again after a lack of lockable memory.
func untilStarted(start func() error) func() error {
	var (
		mu    sync.Mutex
		tried time.Time
		err   error
	)
	return func() error {
		mu.Lock()
		defer mu.Unlock()
		if tried.IsZero() || errors.Is(err, transport.ErrNotLocked) && time.Since(tried) >= restartTime {
			err, tried = start(), time.Now()
		}
		return err
	}
}

func (n *network) startWorker() error {
	w, err := openWorker(&n.config, n.set.Descriptor(), n)
	if err != nil {
		return err
	}
	pool, err := newPool(w.context)
	if err != nil {
		w.close()
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.worker, n.pool = w, pool
	return nil
}

// openWorker returns a worker with a context of its own. Some settings depend on the devices, which only a context can
// list, so it may replace the first context.
func openWorker(config *Config, epoll int, l listener) (*worker, error) {
	v, err := load()
	if err != nil {
		return nil, err
	}
	general := generalSettings(v.minor, config.Automatic)
	first, err := newContext(v, config.Ranks, general)
	if err != nil {
		return nil, err
	}
	specific := deviceSettings(v.minor, first.Devices)
	if specific == nil {
		return newWorker(first, epoll, l)
	}
	first.close()
	open := func(more ...setting) (*worker, error) {
		c, err := newContext(v, config.Ranks, slices.Concat(general, specific, more))
		if err != nil {
			return nil, err
		}
		return newWorker(c, epoll, l)
	}
	if !config.Ports.Confined() || !hasTransport(first.Devices, "tcp/") {
		return open()
	}
	// UCX is given one port at a time, because it retries for ever if all ports of a range are taken.
	for port := range config.Ports.Candidates {
		if !isFree(port) {
			continue
		}
		w, err := open(portSetting(port))
		if !errors.Is(err, errPortTaken) {
			return w, err
		}
	}
	return nil, fmt.Errorf("no port of -ll:ports %v is free for UCX's TCP transport; widen the range, since UCX needs one for each rank "+
		"of a host, and cannot use one again for a minute after a job has ended", config.Ports)
}

// isFree reports whether a TCP port can be bound as UCX binds it, without SO_REUSEADDR. That saves creating a context
// for each port that another rank has taken. If it cannot find out, it reports true.
func isFree(port int) bool {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return true
	}
	defer func() { _ = unix.Close(fd) }()
	return !errors.Is(unix.Bind(fd, &unix.SockaddrInet4{Port: port}), unix.EADDRINUSE)
}
