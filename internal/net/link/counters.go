package link

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/base/cpu"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/net/transport"
)

// Counters show the state of the link to one peer. The watchdog reads them without the lock.
type Counters struct {
	// LaneCounters are those of the main lane.
	LaneCounters
	bulk atomic.Pointer[[]*LaneCounters]

	// Item is the number of the main lane's first item that is not completely written. ItemSent counts its written
	// payload bytes.
	Item     cpu.Word
	ItemSent atomic.Int64
	// Starved is set while a flow waits for an output buffer. It stays set if the link ends then.
	Starved atomic.Bool
	// Inspect describes the main lane's connection, or the attempt to make it.
	Inspect atomic.Pointer[func() string]
	// Connecting is set until the main lane has first connected. Failure says why the link has broken for good.
	Connecting atomic.Bool
	Failure    atomic.Pointer[string]
}

// LaneCounters hold what a [snapshot.Lane] shows.
type LaneCounters struct {
	Sent, Received     cpu.Word
	Paused, working    atomic.Bool
	unacknowledged     atomic.Int64
	acknowledged, busy cpu.Word
	// status has the fields that change only when the connection does.
	status atomic.Pointer[snapshot.Lane]
	tried  atomic.Pointer[string]
}

// View returns the link's state, except for what the ledger knows: the peer, and what waits for it.
func (c *Counters) View() snapshot.Link {
	view := snapshot.Link{Connecting: c.Connecting.Load(), Lanes: []snapshot.Lane{c.view()}}
	if failure := c.Failure.Load(); failure != nil {
		view.Failure = *failure
	}
	for _, lane := range c.bulkLanes() {
		view.Lanes = append(view.Lanes, lane.view())
	}
	for _, lane := range view.Lanes {
		view.Sent, view.Received, view.Paused = view.Sent+lane.Sent, view.Received+lane.Received, view.Paused || lane.Paused
	}
	return view
}

func (c *Counters) bulkLanes() []*LaneCounters {
	if lanes := c.bulk.Load(); lanes != nil {
		return *lanes
	}
	return nil
}

func (c *Counters) addBulkLane(number snapshot.LaneNumber) *LaneCounters {
	lane := new(LaneCounters)
	lane.status.Store(&snapshot.Lane{Number: number})
	c.bulk.Store(new(append(slices.Clone(c.bulkLanes()), lane)))
	return lane
}

func (c *LaneCounters) view() snapshot.Lane {
	view := c.loadStatus()
	view.Sent, view.Received, view.Paused, view.Working = c.Sent.Load(), c.Received.Load(), c.Paused.Load(), c.working.Load()
	view.Unacknowledged, view.Acknowledged, view.Busy = c.unacknowledged.Load(), c.acknowledged.Load(), time.Duration(c.busy.Load())
	if tried := c.tried.Load(); tried != nil && (view.Reconnecting || view.Network == "") {
		view.Tried = *tried
	}
	return view
}

func (c *LaneCounters) loadStatus() snapshot.Lane {
	if status := c.status.Load(); status != nil {
		return *status
	}
	return snapshot.Lane{}
}

func (c *LaneCounters) changeStatus(change func(*snapshot.Lane)) {
	status := c.loadStatus()
	change(&status)
	c.status.Store(&status)
}

// A countingConn counts a connection's bytes. It must be below the checksum layer, which buffers bytes until a record
// is complete. On a slow link that can take longer than the watchdog waits for progress.
type countingConn struct {
	transport.Conn
	counters *LaneCounters
}

// count returns conn with its bytes counted, or nil if conn is nil.
func (c *LaneCounters) count(conn transport.Conn) transport.Conn {
	if conn == nil {
		return nil
	}
	return &countingConn{Conn: conn, counters: c}
}

func (c *countingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.counters.Received.Add(uint64(n))
	}
	return n, err
}

func (c *countingConn) Write(parts [][]byte) (n int, full bool, err error) {
	n, full, err = c.Conn.Write(parts)
	if n > 0 {
		c.counters.Sent.Add(uint64(n))
	}
	return n, full, err
}
