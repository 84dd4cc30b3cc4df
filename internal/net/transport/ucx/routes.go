//go:build cgo

package ucx

import (
	"errors"
	"fmt"
	"sync"
	"time"
)

// A port can be active and yet lead nowhere, as on a RoCE network that is not routed. UCX takes
// 30 s to say so, for each peer. We give up sooner, and spare later connections the wait.
const (
	// routeRounds is how many rounds of noteWaiting a first message may take.
	routeRounds = 30
	roundTime   = 100 * time.Millisecond
	// silenceExpiry is how long a wait that was in vain counts against its ports.
	silenceExpiry = time.Minute
	// maxSilentHosts is how many hosts our ports must fail to reach, while they reach none,
	// to be taken for the cause.
	maxSilentHosts = 2
)

var errNoRoute = errors.New("no message has come through, so the devices of the two hosts seem to have no route to each other; " +
	"UCX_NET_DEVICES chooses others, and -ll:networks shm,tcp does without UCX")

// peerPorts names the devices that a peer uses. Ranks of one host often share them.
type peerPorts struct{ host, devices string }

// routes remembers which ports ours have reached. It is safe for concurrent use.
type routes struct {
	mu      sync.Mutex
	reached map[peerPorts]bool
	// silent has the time of the latest wait in vain for each of those that never were.
	silent map[peerPorts]time.Time
}

func newRoutes() *routes {
	return &routes{reached: map[peerPorts]bool{}, silent: map[peerPorts]time.Time{}}
}

// check reports whether a route to some ports is known, or says why none is worth waiting for.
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
	// These do not wrap errNoRoute: the peer has not waited, so it has learned nothing of its own ports.
	_, silent := r.silent[far]
	switch {
	case silent:
		return false, fmt.Errorf("as with another rank on %s: %s", far.host, errNoRoute.Error())
	case len(r.reached) == 0 && len(hosts) >= maxSilentHosts:
		return false, fmt.Errorf("as with all %d hosts that were tried: %s", len(hosts), errNoRoute.Error())
	}
	return r.reached[far], nil
}

// record takes the result of a connection's opening.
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
