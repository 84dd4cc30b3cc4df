package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/job/networks"
	"github.com/sluice/sluice/runtime"
)

const (
	// maxConnectionBytes limits the copies that load the connections, because every host makes them at the same time.
	maxConnectionBytes = 64 << 20
	// connectionPatience is how much longer the copies go on for a bulk connection that has carried nothing yet.
	connectionPatience = 2 * time.Second
)

// A Connection is one of those that a rank has to a rank on another host.
type Connection struct {
	From int `json:"from"`
	To   int `json:"to"`
	// Kind is "main" or "bulk".
	Kind    string `json:"kind"`
	Network string `json:"network,omitempty"`
	// Interface and Local are at the rank From. Only TCP has them, and Remote.
	Interface string `json:"interface,omitempty"`
	Local     string `json:"local,omitempty"`
	Remote    string `json:"remote,omitempty"`
	// Bytes counts the payload of large copies, and BytesPerSecond is its rate while the connection had some to send.
	Bytes          uint64  `json:"bytes"`
	BytesPerSecond float64 `json:"bytes_per_s,omitempty"`
	// Problem says why the connection is down, or does not use its own address.
	Problem string `json:"problem,omitempty"`
}

// A connectionEnd is what a rank tells the others at each step of the measurement.
type connectionEnd struct {
	inbox       dma.Region
	sum         uint32
	connections []Connection
	failure     string
}

// connections makes the first rank of each host copy to that of the next host, all at once, and returns the
// connections that they used and any failures. It is collective.
func (ck *checker) connections(ctx context.Context) (all []Connection, failures []string, err error) {
	all = []Connection{}
	firsts := ck.ranks.firstOfEachHost()
	if len(firsts) == 1 {
		return all, nil, nil
	}
	var (
		src, dst buffer
		own      connectionEnd
		ends     []connectionEnd
	)
	defer func() { err = ck.release(ctx, err, &src, &dst) }()
	self, size := ck.rt.Rank(), min(ck.CopyBytes, maxConnectionBytes)
	at := slices.Index(firsts, self)
	next, previous := firsts[(at+1)%len(firsts)], firsts[(at+len(firsts)-1)%len(firsts)]
	prepare := func() (err error) {
		// Two containers might map each other's memory if it were not attached.
		memory := endpoint{rank: self, kind: attached}
		if err := errors.Join(src.alloc(ck.rt, memory, size), dst.alloc(ck.rt, memory, size)); err != nil {
			return err
		}
		clear(dst.bytes) // Otherwise the rates would include the page faults of the first copy.
		own.inbox = dst.region
		own.sum, err = src.fillRandom(ctx)
		return err
	}
	send := func() (err error) {
		own.connections, err = ck.loadConnections(ctx, next, ends[next].inbox, src.region)
		return err
	}
	verify := func() error {
		sum, err := dst.checksum(ctx)
		if err == nil && sum != ends[previous].sum {
			return fmt.Errorf("from rank %d, %w", previous, errCorrupt)
		}
		return err
	}
	for _, step := range []func() error{prepare, send, verify} {
		if at >= 0 {
			if err := step(); err != nil {
				own.failure = fmt.Sprintf("rank %d: %v", self, err)
			}
		}
		ends, err = runtime.AllGather(ctx, ck.rt.World(), own)
		all = all[:0]
		for _, end := range ends {
			all = append(all, end.connections...)
			if end.failure != "" {
				failures = append(failures, end.failure)
			}
		}
		if err != nil || failures != nil {
			break
		}
	}
	return all, failures, err
}

// loadConnections copies to a peer repeatedly, and returns the connections on which this rank sends to it.
func (ck *checker) loadConnections(ctx context.Context, peer int, dst, src dma.Region) ([]Connection, error) {
	copyOnce := func() error { return ck.rt.Wait(ctx, ck.rt.Copy(ctx, dst, src)) }
	unmeasured := func(c Connection) bool { return c.Kind == "bulk" && c.Bytes == 0 }
	_, err := ck.rate(1, copyOnce)
	for began := time.Now(); ; err = copyOnce() {
		connections := describeLanes(ck.rt.Rank(), peer, networks.LanesOf(ck.rt, peer))
		if err != nil || !slices.ContainsFunc(connections, unmeasured) || time.Since(began) > connectionPatience {
			return connections, err
		}
	}
}

// firstOfEachHost returns the lowest rank of each host. A container that has its own interfaces counts as a host.
func (j job) firstOfEachHost() (ranks []int) {
	for rank := range j {
		if j[rank].FirstOnInterfaces {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// describeLanes describes the lanes on which one rank sends to another.
func describeLanes(from, to int, lanes []snapshot.Lane) (connections []Connection) {
	for _, lane := range lanes {
		c := Connection{
			From: from, To: to, Kind: "bulk", Network: lane.Network,
			Interface: lane.Interface, Local: lane.Local, Remote: lane.Remote, Bytes: lane.Acknowledged,
		}
		if lane.Number == snapshot.MainLane {
			c.Kind = "main"
		} else if !lane.Number.Owned() {
			continue
		}
		if lane.Busy > 0 {
			c.BytesPerSecond = float64(lane.Acknowledged) / lane.Busy.Seconds()
		}
		switch {
		case lane.Network == "":
			c.Problem = "not connected: " + cmp.Or(lane.Tried, "no answer yet")
		case lane.Reconnecting:
			c.Problem = "reconnecting: " + lane.Cause
		case lane.Detour:
			c.Problem = "not at its own address: " + cmp.Or(lane.Cause, "that has not answered")
		}
		connections = append(connections, c)
	}
	return connections
}

func connectionsText(connections []Connection) string {
	if len(connections) == 0 {
		return ""
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "\nconnections across nodes\tbetween\tinterface\tfrom\tto\tGB/s\n")
	for _, c := range connections {
		rate := "-"
		if c.BytesPerSecond > 0 {
			rate = fmt.Sprintf("%.3f", c.BytesPerSecond/1e9)
		}
		fmt.Fprintf(table, "%s\t%d -> %d\t%s\t%s\t%s\t%s\n", strings.TrimSpace(c.Kind+" "+c.Network), c.From, c.To,
			cmp.Or(c.Interface, "-"), cmp.Or(c.Local, "-"), cmp.Or(c.Remote, "-"), strings.TrimSpace(rate+"  "+c.Problem))
	}
	_ = table.Flush() // A strings.Builder never fails.
	return text.String()
}
