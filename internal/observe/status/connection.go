package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/internal/base/snapshot"
)

// The number of connections grows with the square of a job's size. So unless all are asked for, a rank lists at most
// listedConnections, and a job's text shows at most shownConnections.
const (
	listedConnections = 32
	shownConnections  = 16
)

// A Connection is a rank's end of one of its connections to a peer. Its counts go on across reconnections.
type Connection struct {
	Peer int `json:"peer"`
	// Name is "main", or "out1", "in1" and so on for the bulk connections on which this rank sends or receives.
	Name      string             `json:"connection"`
	Network   string             `json:"network,omitempty"`
	Interface string             `json:"interface,omitempty"`
	Local     string             `json:"local,omitempty"`
	Remote    string             `json:"remote,omitempty"`
	State     snapshot.LaneState `json:"state"`

	SentBytes     uint64 `json:"sent_bytes"`
	ReceivedBytes uint64 `json:"received_bytes"`
	// The rates cover the time since the previous survey.
	SentPerSecond     float64 `json:"sent_bytes_per_s"`
	ReceivedPerSecond float64 `json:"received_bytes_per_s"`
	Reconnections     int     `json:"reconnections"`
	// Cause says why the connection failed, or was last lost.
	Cause string `json:"cause,omitempty"`
}

// listConnections returns a rank's connections in the order of their peers, and how many it has left out.
func listConnections(links []snapshot.Link, all bool) (listed []Connection, more int) {
	for _, link := range links {
		for _, lane := range link.Lanes {
			listed = append(listed, Connection{
				Peer: link.Peer, Name: lane.Number.String(), State: link.StateOf(lane),
				Network: lane.Network, Interface: lane.Interface, Local: lane.Local, Remote: lane.Remote,
				SentBytes: lane.Sent, ReceivedBytes: lane.Received, Reconnections: lane.Reconnections(), Cause: cmp.Or(link.Failure, lane.Cause),
			})
		}
	}
	if all {
		return listed, 0
	}
	kept := mostNotable(listed, listedConnections, func(c Connection) Connection { return c })
	return kept, len(listed) - len(kept)
}

// mostNotable returns at most limit items, in their order. It prefers connections that are not up, and then the busiest.
func mostNotable[T any](items []T, limit int, connection func(T) Connection) []T {
	if len(items) <= limit {
		return items
	}
	order := make([]int, len(items))
	for i := range order {
		order[i] = i
	}
	healthy := func(c Connection) int {
		if c.State == snapshot.LaneUp {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(order, func(i, j int) int {
		a, b := connection(items[i]), connection(items[j])
		return cmp.Or(healthy(a)-healthy(b), cmp.Compare(b.SentPerSecond+b.ReceivedPerSecond, a.SentPerSecond+a.ReceivedPerSecond),
			cmp.Compare(b.SentBytes+b.ReceivedBytes, a.SentBytes+a.ReceivedBytes))
	})
	var kept []T
	for _, i := range slices.Sorted(slices.Values(order[:limit])) {
		kept = append(kept, items[i])
	}
	return kept
}

// setConnectionRates gives a rate to each connection that the previous survey listed too.
func setConnectionRates(now, before []Connection, seconds float64) {
	type key struct {
		peer int
		name string
	}
	earlier := make(map[key]Connection, len(before))
	for _, c := range before {
		earlier[key{c.Peer, c.Name}] = c
	}
	// A count goes back when the bytes that a lost connection did not deliver are to be sent again.
	rate := func(from, to uint64) float64 { return float64(max(to, from)-from) / seconds }
	for i := range now {
		c := &now[i]
		if was, listed := earlier[key{c.Peer, c.Name}]; listed {
			c.SentPerSecond, c.ReceivedPerSecond = rate(was.SentBytes, c.SentBytes), rate(was.ReceivedBytes, c.ReceivedBytes)
		}
	}
}

func (j *Job) writeConnections(b *strings.Builder) {
	type row struct {
		rank int
		Connection
	}
	var rows []row
	total := 0
	for _, r := range j.Ranks {
		if j.allConnectionsOf != nil && !j.allConnectionsOf(r.Rank) {
			continue
		}
		total += len(r.Connections) + r.MoreConnections
		for _, c := range r.Connections {
			rows = append(rows, row{r.Rank, c})
		}
	}
	if total == 0 {
		return
	}
	if j.allConnectionsOf == nil {
		rows = mostNotable(rows, shownConnections, func(r row) Connection { return r.Connection })
	}
	table := tabwriter.NewWriter(b, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(table, "\nrank\tpeer\tconnection\tover\tstate\tsent\treceived\tMB/s out\tMB/s in\treconnections\t\n")
	for _, r := range rows {
		fmt.Fprintf(table, "%d\t%d\t%s\t%s\t%s\t%s\t%s\t%.1f\t%.1f\t%d\t\n", r.rank, r.Peer, r.Name, cmp.Or(r.Interface, r.Network, "-"), r.State,
			format.Bytes(int64(r.SentBytes)), format.Bytes(int64(r.ReceivedBytes)), r.SentPerSecond/1e6, r.ReceivedPerSecond/1e6, r.Reconnections)
	}
	_ = table.Flush() // A strings.Builder never fails.
	if more := total - len(rows); more > 0 {
		fmt.Fprintf(b, "  and %d more, which sluice status -connections RANKS lists\n", more)
	}
}
