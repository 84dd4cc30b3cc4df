package networks

import (
	"fmt"
	"strings"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/job/membership"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/ucx"
)

// PlacementOf describes a *runtime.Runtime. Package runtime sets it, so that "sluice doctor" can get a Placement
// although the public API has no such method.
var PlacementOf func(rt any) Placement

// LanesOf returns the lanes of a *runtime.Runtime's link to a peer. Package runtime sets it, like PlacementOf.
var LanesOf func(rt any, peer int) []snapshot.Lane

// A Placement is where a rank is in its job, and how others can reach it.
type Placement struct {
	// Launcher is what started the rank, or is empty.
	Launcher string `json:"launcher"`
	// Node is the number of its host.
	Node int `json:"node"`
	// FirstOnInterfaces is set if no lower rank has the same host and network namespace.
	FirstOnInterfaces bool `json:"-"`
	// Mappable is set if the ranks of its host may use its memory directly.
	Mappable   bool        `json:"mappable"`
	Transports []Transport `json:"transports"`
	// Interfaces are those that the rank would listen on in a job of several hosts, best first.
	Interfaces []Interface `json:"interfaces"`
	// Pairings gives, for each visible GPU, the interface that a rank with that GPU would prefer.
	Pairings []Pairing `json:"pairings,omitempty"`
}

// An Interface is one address of a network interface. Its speed is 0 if unknown.
type Interface struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	Mbps    int    `json:"mbps"`
}

// A Pairing is a GPU's ordinal and the interface nearest it.
type Pairing struct {
	GPU       int    `json:"gpu"`
	Interface string `json:"interface"`
	Distance  string `json:"distance"`
}

// A Transport is a network that a rank has, or lacks.
type Transport struct {
	Network string `json:"network"`
	// Detail names the addresses or devices that the network uses. Absent says why the rank lacks the network.
	Detail string `json:"detail,omitempty"`
	Absent string `json:"absent,omitempty"`
}

// Describe returns the Placement of a rank, except for its Launcher. interfaces is -ll:interfaces, and gpus has the PCI
// addresses of the GPUs that the rank sees. Describe loads UCX, if the rank may use it.
func (l *Listeners) Describe(members membership.Table, interfaces, gpus []string) Placement {
	own := members.Own()
	p := Placement{Node: members.HostNumber(), FirstOnInterfaces: members.FirstOnInterfaces(), Mappable: own.Mappable}
	for _, network := range []transport.Network{transport.SHM, transport.TCP, transport.UCX} {
		t := Transport{Network: network.String()}
		switch {
		case network == transport.UCX && l.NoUCX != nil:
			t.Absent = l.NoUCX.Error()
		case own.Addrs[network] == "":
			t.Absent = errLeftOut.Error()
		case network == transport.TCP:
			t.Detail = own.IPs
		case network == transport.UCX:
			t.Detail, t.Absent = describeUCX()
		}
		p.Transports = append(p.Transports, t)
	}
	host, chosen, err := membership.ChooseAddresses(true, interfaces)
	if err != nil {
		return p // The interfaces could not be listed, so leave them out.
	}
	for _, a := range chosen {
		p.Interfaces = append(p.Interfaces, Interface{Name: a.Interface, Address: a.IP.String(), Mbps: a.Mbps})
	}
	for ordinal, pair := range host.Pair(gpus, chosen) {
		p.Pairings = append(p.Pairings, Pairing{GPU: ordinal, Interface: pair.Interface, Distance: pair.Distance.String()})
	}
	return p
}

func describeUCX() (detail, absent string) {
	info, err := ucx.Describe()
	if err != nil {
		return "", err.Error()
	}
	direct := "GPUDirect is tried on first use"
	if info.NoGPUDirect != nil {
		direct = "no GPUDirect: " + info.NoGPUDirect.Error()
	}
	return fmt.Sprintf("%s over %s; %s", info.Version, strings.Join(info.Devices, ", "), direct), ""
}
