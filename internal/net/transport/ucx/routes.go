//go:build cgo

package ucx

import (
	"errors"
	"fmt"
	"sync"
	"time"
)

// A NIC's port can be active and yet reach nothing, as on a RoCE network that is not routed. UCX takes 30 s to report
// that, for each peer. This package gives up sooner, and remembers the result so that later connections need not wait.
const (
	// routeRounds is how many rounds of setupWaiting a first message may take.
	routeRounds = 30
	roundTime   = 100 * time.Millisecond
	// silenceExpiry is how long a failure to reach some ports is remembered.
	silenceExpiry = time.Minute
	// A rank that has reached no host, and has failed to reach maxSilentHosts, assumes that its own ports are at fault.
	maxSilentHosts = 2
)

var errNoRoute = errors.New("no message has come through, so the devices of the two hosts seem to have no route to each other; " +
	"UCX_NET_DEVICES chooses others, and -ll:networks shm,tcp does without UCX")

// peerPorts identifies the devices that a peer uses. The ranks of one host often share them.
type peerPorts struct{ host, devices string }

// routes remembers which ports this rank has reached. It is safe for concurrent use.
type routes struct {
	mu      sync.Mutex
	reached map[peerPorts]bool
	// silent has the time of the latest failure for the ports that were never reached.
	silent map[peerPorts]time.Time
}

func newRoutes() *routes {
	return &routes{reached: map[peerPorts]bool{}, silent: map[peerPorts]time.Time{}}
}

// check reports whether a route to the ports is known to work, or returns why they are not worth trying.
func (r *routes) check(far peerPorts, now time.Time) (known bool, refusal error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	hosts := map[string]bool{}
	for ports, when := range r.silent {
		if now.Sub(when) < silenceExpiry {
			hosts[ports.host] = true
		} else {
			delete(r.silent, ports)
		}
	}
	// These do not wrap errNoRoute: no message was tried, so the peer must not record this as a failure of its own.
	_, silent := r.silent[far]
	switch {
	case silent:
		return false, fmt.Errorf("as with another rank on %s: %s", far.host, errNoRoute.Error())
	case len(r.reached) == 0 && len(hosts) >= maxSilentHosts:
		return false, fmt.Errorf("as with all %d hosts that were tried: %s", len(hosts), errNoRoute.Error())
	}
	return r.reached[far], nil
}

// record remembers the result of opening a connection.
func (r *routes) record(far peerPorts, err error, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err == nil:
		r.reached[far] = true
		delete(r.silent, far)
	case errors.Is(err, errNoRoute) && !r.reached[far]:
		r.silent[far] = now
	}
}
