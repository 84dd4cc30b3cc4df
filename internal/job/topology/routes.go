package topology

import (
	"encoding/binary"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// A route says that the interface with an index leads to a subnet.
type route struct {
	to    netip.Prefix
	index int
}

// readRoutes returns the unicast routes of all the kernel's tables, or none if it may not read them. The tables other
// than the main one matter because a host with several interfaces on one network often has a table for each.
func readRoutes() (routes []route) {
	dump, _ := syscall.NetlinkRIB(unix.RTM_GETROUTE, unix.AF_UNSPEC)
	messages, _ := syscall.ParseNetlinkMessage(dump)
	for _, m := range messages {
		routes = append(routes, parseRoute(m)...)
	}
	return routes
}

// parseRoute returns a route for each next hop in a message.
func parseRoute(m syscall.NetlinkMessage) (routes []route) {
	var header unix.RtMsg
	if _, err := binary.Decode(m.Data, binary.NativeEndian, &header); err != nil || m.Header.Type != unix.RTM_NEWROUTE {
		return nil
	}
	// A default route has no destination of its own.
	destination, isIP := map[uint8]netip.Addr{unix.AF_INET: netip.IPv4Unspecified(), unix.AF_INET6: netip.IPv6Unspecified()}[header.Family]
	attributes, err := syscall.ParseNetlinkRouteAttr(&m)
	if err != nil || !isIP || header.Type != unix.RTN_UNICAST {
		return nil
	}
	for _, a := range attributes {
		switch {
		case a.Attr.Type == unix.RTA_DST:
			destination, _ = netip.AddrFromSlice(a.Value)
		case a.Attr.Type == unix.RTA_OIF && len(a.Value) == 4:
			routes = append(routes, route{index: int(binary.NativeEndian.Uint32(a.Value))})
		case a.Attr.Type == unix.RTA_MULTIPATH:
			routes = append(routes, parseNextHops(a.Value)...)
		}
	}
	for i := range routes {
		routes[i].to = netip.PrefixFrom(destination, int(header.Dst_len))
	}
	return routes
}

func parseNextHops(hops []byte) (routes []route) {
	for {
		var hop unix.RtNexthop
		if _, err := binary.Decode(hops, binary.NativeEndian, &hop); err != nil || hop.Len < unix.SizeofRtNexthop || int(hop.Len) > len(hops) {
			return routes
		}
		routes, hops = append(routes, route{index: int(hop.Ifindex)}), hops[hop.Len:]
	}
}

// interfacesTo returns the indices of the interfaces that have the most specific route to an address, and the length
// of that route's prefix.
func (h Host) interfacesTo(ip netip.Addr) (indices map[int]bool, longest int) {
	indices = map[int]bool{}
	for _, r := range h.routes {
		if r.to.Bits() < longest || !r.to.Contains(ip) {
			continue
		}
		if r.to.Bits() > longest {
			longest = r.to.Bits()
			clear(indices)
		}
		indices[r.index] = true
	}
	return indices, longest
}
