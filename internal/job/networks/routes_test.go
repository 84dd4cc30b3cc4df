package networks

import (
	"testing"

	"github.com/sluice/sluice/internal/job/membership"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/transport"
)

// A namedTransport has nothing but its network.
type namedTransport struct {
	transport.Transport
	network transport.Network
}

func (t namedTransport) Network() transport.Network { return t.network }

func TestBulkRoutesWithinAHost(t *testing.T) {
	members := membership.Table{Members: make([]membership.Member, 2)}
	members.Members[1].Addrs = [...]string{transport.SHM: "@ring", transport.TCP: "10.0.0.1:5,10.1.0.1:6", transport.UCX: "10.0.0.1:7"}
	for _, c := range []struct {
		network       transport.Network
		streams, want int
		addr          string
	}{{transport.SHM, 4, 1, "@ring"}, {transport.UCX, 4, 1, "10.0.0.1:7"}, {transport.TCP, 1, 1, "10.0.0.1:5"}, {transport.TCP, 4, 4, "10.0.0.1:5"}, {transport.TCP, 100, 63, "10.0.0.1:5"}} {
		main := link.Route{Transport: namedTransport{network: c.network}, Addr: members.Members[1].Addrs[c.network], Reconnects: true}
		routes := BulkRoutes(main, members, 1, membership.Interfaces{}, c.streams)
		if len(routes) != c.want {
			t.Errorf("%d streams over %v have %d routes, want %d", c.streams, c.network, len(routes), c.want)
		}
		for _, r := range routes {
			if r.Addr != c.addr || r.Via != nil || !r.Reconnects || r.OnlyForGPUs != (c.network == transport.UCX) {
				t.Errorf("a route over %v is %+v", c.network, r)
			}
		}
	}
}
