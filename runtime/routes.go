package runtime

import (
	"github.com/sluice/sluice/internal/job/networks"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/transport"
)

// routesTo returns a route for each network that reaches a peer, best first.
func (rt *Runtime) routesTo(peer int) (routes []link.Route) {
	for _, t := range rt.listeners.Data {
		if network := t.Network(); rt.members.Reaches(peer, network) {
			routes = append(routes, link.Route{
				Transport: t, Addr: rt.members.Members[peer].Addrs[network], Reconnects: network == transport.TCP || network == transport.Sim,
			})
		}
	}
	return routes
}

// bulkRoutesTo returns the routes of the bulk lanes to a peer whose main lane uses a network.
func (rt *Runtime) bulkRoutesTo(peer int, network transport.Network) []link.Route {
	for _, route := range rt.routesTo(peer) {
		if route.Transport.Network() == network {
			return networks.BulkRoutes(route, rt.members, peer, rt.interfaces, rt.settings.TCPStreams)
		}
	}
	return nil
}
