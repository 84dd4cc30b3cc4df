package netbuf

import (
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

const testBytes = 4096

// A client uses the pool as a link does.
type client struct {
	pool *Pool
	flow *Flow
	held []*Buffer
	// blocked is set while it has allowed the pool to take its buffers.
	blocked, woken bool
}

func (c *client) Wake() { c.woken = true }

func (c *client) Yield() {
	if !c.blocked {
		panic("the pool took buffers that are being written")
	}
	c.release(len(c.held))
}

func (c *client) acquire(async bool) bool {
	c.woken = false
	return c.pool.Admit(c.flow) && c.keep(c.pool.Acquire(c.flow, async))
}

func (c *client) keep(b *Buffer) bool {
	if b != nil {
		c.held = append(c.held, b)
	}
	return b != nil
}

func (c *client) block(blocked bool) {
	c.blocked = blocked
	c.pool.SetBlocked(c.flow, blocked)
}

func (c *client) release(n int) {
	c.block(false)
	for _, b := range c.held[:n] {
		c.pool.Release(c.flow, b)
	}
	c.held = c.held[n:]
}

func (c *client) end() {
	c.release(len(c.held))
	c.pool.EndFlow(c.flow)
}

// newClients returns a pool and flows to ranks 0 to 4. At the end of the test every buffer must come back.
func newClients(t interface {
	rapid.TB
	Cleanup(func())
}, count int, reclaim bool,
) (*Pool, []*client) {
	pool := NewPool(make([]byte, (count+1)*testBytes), count, reclaim)
	clients := make([]*client, 5)
	for peer := range clients {
		clients[peer] = &client{pool: pool}
		clients[peer].flow = pool.NewFlow(peer, clients[peer])
	}
	t.Cleanup(func() {
		for _, c := range clients {
			c.end()
		}
		if pool.Held() > 0 || pool.Stats().InUse > 0 {
			t.Errorf("%d buffers are still held, with %+v", pool.Held(), pool.Stats())
		}
	})
	return pool, clients
}

// A model drives a pool at random, and predicts its answers.
type model struct {
	pool    *Pool
	clients []*client
	count   int
	reclaim bool
	// queue holds the waiters, oldest first, and owners the flows that have been given a buffer permanently.
	queue, owners []*client
}

func (m *model) pick(t *rapid.T, fits func(*client) bool) *client {
	fitting := slices.DeleteFunc(slices.Clone(m.clients), func(c *client) bool { return !fits(c) })
	if len(fitting) == 0 {
		t.Skip()
	}
	return fitting[rapid.IntRange(0, len(fitting)-1).Draw(t, "flow")]
}

func without(clients []*client, c *client) []*client {
	return slices.DeleteFunc(clients, func(other *client) bool { return other == c })
}

func holds(c *client) bool   { return len(c.held) > 0 }
func filling(c *client) bool { return holds(c) && !c.blocked }
func anyFlow(*client) bool   { return true }

// available reports whether an asynchronous fill could be given a buffer, if need be by reclaiming. Such fills may have
// all but one, and the reserve.
func (m *model) available() bool {
	if !m.reclaim {
		return len(m.owners) < m.count
	}
	busy := 0
	for _, c := range m.clients {
		if filling(c) {
			busy += len(c.held)
		}
	}
	return busy < m.count
}

func (m *model) acquire(t *rapid.T, c *client, async bool) {
	want := m.reclaim && !async || slices.Contains(m.owners, c) || m.available() && (len(m.queue) == 0 || m.queue[0] == c)
	if got := c.acquire(async); got != want {
		t.Fatalf("flow %d got a buffer: %v, want %v", c.flow.peer, got, want)
	}
	if !want {
		if !slices.Contains(m.queue, c) {
			m.queue = append(m.queue, c)
		}
		return
	}
	m.queue = without(m.queue, c)
	if !m.reclaim {
		m.owners = append(without(m.owners, c), c)
	}
	// Any other buffer is written at once: its bytes leave, or the link is full.
	if !async {
		c.block(true)
		if rapid.Bool().Draw(t, "leaves") {
			c.release(1)
		}
	}
}

func (m *model) check(t *rapid.T) {
	seen, inUse := map[*byte]bool{}, 0
	for _, c := range m.clients {
		for _, b := range c.held {
			if seen[&b.Bytes[0]] {
				t.Fatal("a buffer has two holders")
			}
			seen[&b.Bytes[0]] = true
			if b != &m.pool.buffers[m.count] {
				inUse++
			}
		}
	}
	if !m.reclaim {
		inUse = len(m.owners)
	}
	if s := m.pool.Stats(); s.InUse != inUse || s.Peak < inUse || s.Peak > m.count || m.pool.Activity().Waiting != len(m.queue) {
		t.Fatalf("%+v and %+v, want %d in use and %d waiting", s, m.pool.Activity(), inUse, len(m.queue))
	}
	if len(m.queue) > 0 && m.available() && !m.queue[0].woken {
		t.Fatalf("flow %d could have a buffer, and was not woken", m.queue[0].flow.peer)
	}
}

func TestPoolInvariants(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &model{count: rapid.IntRange(1, 4).Draw(t, "count"), reclaim: rapid.IntRange(0, 3).Draw(t, "reclaim") < 3}
		m.pool, m.clients = newClients(t, m.count, m.reclaim)
		idle := func(c *client) bool { return !holds(c) }
		actions := map[string]func(*rapid.T){
			"sync":  func(t *rapid.T) { m.acquire(t, m.pick(t, idle), false) },
			"async": func(t *rapid.T) { m.acquire(t, m.pick(t, idle), true) },
			"extend": func(t *rapid.T) {
				c := m.pick(t, filling)
				if c.keep(m.pool.Extend(c.flow)) && (len(m.queue) > 0 || !m.reclaim) {
					t.Fatal("a flow got a second buffer at another's cost")
				}
			},
			"link fills": func(t *rapid.T) { m.pick(t, filling).block(true) },
			"bytes leave": func(t *rapid.T) {
				c := m.pick(t, holds)
				blocked := c.blocked
				c.release(1)
				c.block(blocked && holds(c))
			},
			"cancel": func(t *rapid.T) {
				c := m.pick(t, anyFlow)
				m.pool.Cancel(c.flow)
				m.queue = without(m.queue, c)
			},
			"end": func(t *rapid.T) {
				c := m.pick(t, anyFlow)
				c.end()
				m.queue, m.owners = without(m.queue, c), without(m.owners, c)
			},
			"": m.check,
		}
		for range 4 {
			t.Repeat(actions)
		}
	})
}

func TestBuffersAreDisjointPartsOfMemory(t *testing.T) {
	memory := make([]byte, 4*testBytes)
	pool := NewPool(memory, 3, true)
	for i := range pool.buffers {
		if b := pool.buffers[i].Bytes; len(b) != testBytes || cap(b) != testBytes || &b[0] != &memory[i*testBytes] {
			t.Errorf("buffer %d is %d B at %p", i, cap(b), b)
		}
	}
}

func TestOneBufferServesAllBehindFullLinks(t *testing.T) {
	pool, clients := newClients(t, 1, true)
	for _, c := range clients {
		if !c.acquire(false) {
			t.Fatalf("a stalled peer starved flow %d", c.flow.peer)
		}
		c.block(true)
	}
	if got, want := pool.Stats(), (Stats{Count: 1, BufferBytes: testBytes, InUse: 1, Peak: 1, Reclaims: 4}); got != want {
		t.Errorf("%+v, want %+v", got, want)
	}
}

func TestLongestBlockedFlowYields(t *testing.T) {
	_, c := newClients(t, 2, true)
	c[0].acquire(false)
	c[1].acquire(false)
	c[1].block(true)
	c[0].block(true)
	if !c[2].acquire(false) || !holds(c[0]) || holds(c[1]) {
		t.Errorf("flow 0 holds %d buffers and flow 1 holds %d", len(c[0].held), len(c[1].held))
	}
}

func TestAsyncFillsNeverTakeTheLastBuffer(t *testing.T) {
	for count := 1; count <= 3; count++ {
		pool, c := newClients(t, count, true)
		for more := c[0].acquire(true); more; {
			more = c[0].keep(pool.Extend(c[0].flow))
		}
		if len(c[0].held) != count || pool.Stats().InUse != count-1 || !c[0].held[count-1].Async() {
			t.Errorf("of %d buffers and the reserve asynchronous fills got %d: %+v", count, len(c[0].held), pool.Stats())
		}
		if c[1].acquire(true) || !c[2].acquire(false) || c[2].held[0].Async() {
			t.Errorf("the last of %d buffers did not go to a synchronous fill", count)
		}
	}
}

// A flow may write its buffer while the pool serves others, so even a synchronous fill may have to wait.
func TestSynchronousFillDoesNotWaitBehindAnAsynchronousOne(t *testing.T) {
	for name, free := range map[string]func(*client){
		"the bytes leave": func(c *client) { c.release(1) },
		"the link fills":  func(c *client) { c.block(true) },
	} {
		t.Run(name, func(t *testing.T) {
			_, c := newClients(t, 1, true)
			if !c[0].acquire(true) || !c[1].acquire(false) || c[2].acquire(true) || c[3].acquire(false) {
				t.Fatal("the reserve and the buffer did not go to the first two flows")
			}
			free(c[1])
			if !c[3].woken || !c[3].acquire(false) {
				t.Error("a synchronous fill still waits, although only it can use the buffer")
			}
		})
	}
}

func TestWaitersAreServedInOrder(t *testing.T) {
	_, c := newClients(t, 1, true)
	order := []int{0, 3, 1, 2, 0, 3}
	for _, i := range order[:4] {
		c[i].acquire(true)
	}
	for turn, i := range order[1:] {
		last := c[order[turn]]
		last.release(1)
		if last.acquire(true) {
			t.Fatalf("flow %d jumped the queue", last.flow.peer)
		}
		if !c[i].woken || !c[i].acquire(true) {
			t.Fatalf("flow %d missed its turn", i)
		}
	}
}

func TestWithoutReclaimingIdleFlowsStarveOthers(t *testing.T) {
	pool, c := newClients(t, 2, false)
	for _, i := range []int{4, 1, 4} {
		c[i].acquire(false)
		c[i].release(1)
	}
	if c[0].acquire(false) {
		t.Fatal("a third flow got one of two buffers")
	}
	want := Activity{Holders: []int{1, 4}, Waiting: 1, Grants: 2}
	if got := pool.Activity(); !reflect.DeepEqual(got, want) {
		t.Errorf("%+v, want %+v", got, want)
	}
	c[4].end()
	if !c[0].woken || !c[0].acquire(false) {
		t.Error("the buffer of an ended flow did not reach the waiter")
	}
}

func TestWrongReleasePanics(t *testing.T) {
	for _, reclaim := range []bool{true, false} {
		pool, c := newClients(t, 2, reclaim)
		panics := func(f *Flow, b *Buffer) (panicked bool) {
			defer func() { panicked = recover() != nil }()
			pool.Release(f, b)
			return false
		}
		c[0].acquire(false)
		b := c[0].held[0]
		if !panics(c[1].flow, b) {
			t.Errorf("reclaim %v: released another flow's buffer", reclaim)
		}
		c[0].release(1)
		if !panics(c[0].flow, b) {
			t.Errorf("reclaim %v: released a buffer twice", reclaim)
		}
	}
}

func TestHeldCountsTheReserve(t *testing.T) {
	pool, c := newClients(t, 1, true)
	c[0].acquire(true)
	c[1].acquire(false)
	if pool.Held() != 2 || pool.Stats().InUse != 1 {
		t.Errorf("%d buffers are held, with %+v", pool.Held(), pool.Stats())
	}
}

func TestTooLittleMemoryPanics(t *testing.T) {
	defer func() { _ = recover() }()
	NewPool(make([]byte, 2), 2, true)
	t.Error("2 B made two buffers and a reserve")
}

func TestSteadyStateDoesNotAllocate(t *testing.T) {
	pool, c := newClients(t, 1, true)
	if n := testing.AllocsPerRun(100, func() {
		b := pool.Acquire(c[0].flow, true)
		pool.Acquire(c[1].flow, true)
		pool.Release(c[0].flow, b)
		pool.Release(c[1].flow, pool.Acquire(c[1].flow, true))
	}); n > 0 {
		t.Errorf("%v allocations", n)
	}
}
