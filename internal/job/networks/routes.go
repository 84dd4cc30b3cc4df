package networks

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/job/membership"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/tcp"
)

// BulkRoutes returns a route for each connection that carries large copies to a peer, given the main connection's route.
// streams is -ll:tcp_streams. BulkRoutes makes no system call.
func BulkRoutes(main link.Route, members membership.Table, peer int, own membership.Interfaces, streams int) []link.Route {
	if main.Transport.Network() == transport.UCX {
		// UCX spreads its traffic over its rails by itself, and its large copies are RDMA writes.
		main.OnlyForGPUs = true
		return []link.Route{main}
	}
	addrs := strings.Split(main.Addr, ",")
	main.Addr = addrs[0]
	var routes []link.Route
	switch main.Transport.Network() {
	case transport.SHM:
		return []link.Route{main}
	case transport.TCP:
		for _, path := range members.PathsTo(peer, own) {
			route := main
			route.Addr = path.Addr
			if path.Source.IsValid() {
				route.Via = tcp.Via(main.Transport, path.Source, path.Device)
			}
			routes = append(routes, route)
		}
	default:
		for _, main.Addr = range addrs {
			routes = append(routes, main)
		}
	}
	// Every path has its first stream before any has a second, so the limit takes from all alike.
	routes = slices.Repeat(routes, streams)
	return routes[:min(len(routes), flags.MaxBulkConnections)]
}
