package runtime

import (
	"github.com/sluice/sluice/internal/base/wiring"
	"github.com/sluice/sluice/internal/net/transport"
)

// Placement is wiring for "sluice doctor".
func (rt *Runtime) Placement(wiring.Token) wiring.Placement {
	own := rt.roster.own
	p := wiring.Placement{Launcher: rt.job.Origin, Node: rt.roster.nodeNumber(), Mappable: own.mappable}
	for _, network := range []transport.Network{transport.SHM, transport.TCP} {
		t := wiring.Transport{Network: network.String()}
		if own.addrs[network] == "" {
			t.Absent = errLeftOut.Error()
		} else if network == transport.TCP {
			t.Detail = own.hosts
		}
		p.Transports = append(p.Transports, t)
	}
	p.Transports = append(p.Transports, rt.describeUCX())
	rt.describeInterfaces(&p)
	return p
}

// describeInterfaces leaves none if the machine will not list them.
func (rt *Runtime) describeInterfaces(p *wiring.Placement) {
	machine, chosen, err := chooseAddresses(true, rt.interfaces)
	for _, a := range chosen {
		p.Interfaces = append(p.Interfaces, wiring.Interface{Name: a.Interface, Address: a.IP.String(), Mbps: a.Mbps})
	}
	if err != nil || rt.driver == nil {
		return
	}
	for ordinal, pair := range machine.Pair(rt.driver.Addresses(), chosen) {
		p.Pairings = append(p.Pairings, wiring.Pairing{GPU: ordinal, Interface: pair.Interface, Distance: pair.Distance.String()})
	}
}

// nodeNumber counts the nodes whose first ranks come before that of this rank's.
func (r roster) nodeNumber() int {
	earlier := map[[2]string]bool{}
	for rank := 0; !r.own.sharesHost(&r.cards[rank]); rank++ {
		earlier[[2]string{r.cards[rank].machine, r.cards[rank].node}] = true
	}
	return len(earlier)
}
