package monitor

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/net/transport"
)

// A multihomed endpoint reaches each rank over the interfaces "a" and "b". The rank's two other addresses are of no
// use: "foreign" refuses, as another host would, and "nowhere" never answers.
type multihomed struct {
	transport.Endpoint

	mu sync.Mutex
	// lost is how interface "a" has failed: by "dropping" packets or by "rejecting" them.
	lost    string
	streams []*cuttableStream
}

// A cuttableStream is a stream that can be made to carry nothing, not even its end.
type cuttableStream struct {
	transport.Stream
	cut, closed chan struct{}
	closeOnce   sync.Once
	rejects     bool
}

func (w *cuttableStream) Read(p []byte) (int, error) {
	n, err := w.Stream.Read(p)
	select {
	case <-w.cut:
		if w.rejects {
			return 0, syscall.ECONNRESET
		}
		<-w.closed
		return 0, io.ErrClosedPipe
	default:
		return n, err
	}
}

func (w *cuttableStream) Close() error {
	w.closeOnce.Do(func() { close(w.closed) })
	return w.Stream.Close()
}

func (e *multihomed) Dial(ctx context.Context, addr string) (transport.Stream, error) {
	device, rank, _ := strings.Cut(addr, ":")
	e.mu.Lock()
	lost := e.lost
	e.mu.Unlock()
	switch {
	case device == "nowhere", device == "a" && lost == "dropping":
		<-ctx.Done()
		return nil, ctx.Err()
	case device == "foreign", device == "a" && lost == "rejecting":
		return nil, fmt.Errorf("dial %s: %w", addr, transport.ErrRefused)
	}
	s, err := e.Endpoint.Dial(ctx, rank)
	if err != nil || device != "a" {
		return s, err
	}
	w := &cuttableStream{Stream: s, cut: make(chan struct{}), closed: make(chan struct{})}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.streams = append(e.streams, w)
	return w, nil
}

func (e *multihomed) lose(how string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.lost = how
	for _, w := range e.streams {
		w.rejects = how == "rejecting"
		close(w.cut)
	}
}

func (e *multihomed) install(c *Config) {
	e.Endpoint, c.Endpoint = c.Endpoint, e
	for rank := range c.Contacts {
		c.Contacts[rank].Addr = fmt.Sprintf("a:%s,foreign:%[1]s,nowhere:%[1]s,b:%[1]s", c.Contacts[rank].Addr)
	}
}

func TestConnsMoveToAnotherInterfaceAndStillProveADeath(t *testing.T) {
	for _, how := range []string{"dropping", "rejecting"} {
		// Rank 1 is the next rank, and rank 2 has only a liveness conn from rank 0.
		for _, dying := range []int{1, 2} {
			t.Run(fmt.Sprint(how, " ", dying), func(t *testing.T) {
				runJob(t, 4, func(j *job) {
					var network multihomed
					finder, peers := j.monitor(0, network.install), []*peer{1: j.peer(1), j.peer(2), j.peer(3)}
					pass(time.Second)
					network.lose(how)
					pass(2 * testTimeout)
					finder.wantPrinted(0, "sluice")

					// With a ping unread, only a liveness conn is closed in order.
					peers[dying].Hold(true)
					pass(maxPingInterval + fastInterval)
					peers[dying].Kill()
					pass(time.Second)
					finder.wantCalls(fmt.Sprint("apply peer-lost: rank ", dying))
				})
			})
		}
	}
}

func TestOtherAddressesNeitherDelayNorFakeAProofOfDeath(t *testing.T) {
	runJob(t, 2, func(j *job) {
		var network multihomed
		finder, suspect := j.monitor(0, network.install), j.peer(1)
		pass(time.Second)
		suspect.Kill()
		pass(fastInterval)
		finder.call(func() {
			if proof := finder.probes[1].proof; proof == "" || finder.probes[1].provedAt > time.Second+maxBackoff {
				t.Errorf("the proof is %q, from %v", proof, finder.probes[1].provedAt)
			}
		})
	})
	runJob(t, 2, func(j *job) {
		var network multihomed
		finder, suspect := j.monitor(0, network.install), j.peer(1)
		pass(time.Second)
		// The closes arrive, and then the first answer to a dial is a refusal from another host.
		network.mu.Lock()
		network.lost = "dropping"
		network.mu.Unlock()
		suspect.closeConns()
		pass(2 * testTimeout)
		finder.wantCalls()
		finder.wantPrinted(0, "sluice")
	})
}

func TestStallMentionsARefusalAtAnotherAddressOnlyIfNoneAnswers(t *testing.T) {
	for name, c := range map[string]struct {
		lost         string
		dies         bool
		timesPrinted int
	}{
		"a death as the interface is lost": {"dropping", true, 2}, // The warning has it, and the report.
		"a stop as the interface is lost":  {"dropping", false, 0},
		"a stop":                           {"", false, 0},
	} {
		t.Run(name, func(t *testing.T) {
			runJob(t, 2, func(j *job) {
				var network multihomed
				finder, suspect := j.monitor(0, network.install), j.peer(1)
				pass(time.Second)
				if c.lost != "" {
					network.lose(c.lost)
				}
				suspect.Hold(true)
				if c.dies {
					suspect.Kill()
				}
				pass(2 * testTimeout)
				finder.wantCalls("apply peer-stalled: rank 1")
				finder.wantPrinted(c.timesPrinted, "so it may have died")
			})
		})
	}
}
