package runtime

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// A corruptingTransport overwrites part of what a rank reads.
type corruptingTransport struct {
	transport.Transport
	offset int
	patch  []byte
	// If skipsZeros is set, the offset counts only bytes that are not 0, and so none of a payload of zeros.
	skipsZeros bool
}

func (g corruptingTransport) Open(s transport.Stream, peer int, dialed bool) (transport.Conn, error) {
	conn, err := g.Transport.Open(s, peer, dialed)
	return &corruptingConn{Conn: conn, ahead: g.offset, patch: g.patch, skipsZeros: g.skipsZeros}, err
}

type corruptingConn struct {
	transport.Conn
	ahead      int
	patch      []byte
	skipsZeros bool
}

func (g *corruptingConn) Read(p []byte) (int, error) {
	n, err := g.Conn.Read(p)
	skipped := 0
	for ; skipped < n && g.ahead > 0; skipped++ {
		if p[skipped] != 0 || !g.skipsZeros {
			g.ahead--
		}
	}
	g.patch = g.patch[copy(p[skipped:n], g.patch):]
	return n, err
}

// FuzzFrames corrupts the traffic of a real job, so that the parsers meet damage in frames that are otherwise valid.
// The operations may then have any result, but no rank may panic or hang, and every buffer must return to the pool.
func FuzzFrames(f *testing.F) {
	for kind := range wire.Kind(wire.Kinds + 1) {
		f.Add(true, uint16(0), append(wire.AppendHeader(nil, kind, 12), testenv.Noise(uint64(kind), 12)...))
	}
	for offset := uint16(0); offset < 2000; offset += 37 {
		f.Add(offset%2 == 0, offset, []byte{0xff})
	}
	f.Fuzz(func(t *testing.T, second bool, offset uint16, patch []byte) {
		corrupt := func(rank int, env *environment) {
			if (rank == 1) == second {
				wrapData(env, func(data transport.Transport) transport.Transport {
					return corruptingTransport{data, int(offset % 2048), patch, false}
				})
			}
		}
		simulate(t, spec{ranks: 2, args: "-gex:obcount 2 -gex:obsize 4k -wd:timeout 1 -wd:idle 2", adjust: corrupt}, func(_ *testing.T, j *job) {
			near, far, gate := j.zeros(0, 64), j.zeros(1, 64), j.ranks[1].NewUserEvent("gate")
			j.each(func(rank int) error {
				rt := j.ranks[rank]
				_, err := AllGather(bg, rt.World(), make([]byte, 40))
				if rank == 1 {
					return err
				}
				return errors.Join(err, rt.Wait(bg,
					rt.Copy(bg, far, near), rt.Copy(bg, span(near, 0, 8), span(far, 8, 16)), Fill(bg, rt, far, uint8(1)),
					Reduce[uint8](bg, rt, far, near, Sum), rt.Copy(bg, span(far, 0, 8), span(far, 8, 16), After(gate.Event())),
					stampTask.Spawn(bg, rt, 1, taskValue{text: "x"}).Event(), rt.Trigger(bg, gate),
				))
			})
			j.each(func(rank int) error { return exchangeMessages(j, j.ranks[rank]) })
			j.close()
		})
	})
}

// exchangeMessages has two ranks send each other small, large, delayed and canceled messages.
func exchangeMessages(j *job, rt *Runtime) error {
	other, gate := 1-rt.Rank(), rt.NewUserEvent("gate")
	region := func(n int) dma.Region { return j.zeros(rt.Rank(), n) }
	return rt.Wait(bg,
		rt.Send(bg, other, 0, region(8), After(gate.Event())), rt.Send(bg, other, 1, region(5000)), SendValue(bg, rt, other, 2, make([]byte, 5000)),
		rt.Cancel(SendValue(bg, rt, other, 3, "withdrawn")), rt.Trigger(bg, gate),
		rt.Receive(bg, other, 0, region(8)), rt.Receive(bg, other, 1, region(5000)), ReceiveValue(bg, rt, other, 2, new([]byte)),
	)
}

// FuzzCollectiveFrames is like FuzzFrames, for one collective on regions of four ranks and one on large values.
func FuzzCollectiveFrames(f *testing.F) {
	for i := range uint16(40) {
		f.Add(uint8(i), uint8(i/10), i*23, []byte{0xff >> (i % 8)})
	}
	f.Fuzz(func(t *testing.T, call, size uint8, offset uint16, patch []byte) {
		kind, damaged := collectiveKinds[int(call)%len(collectiveKinds)], int(size)/4%4
		corrupt := func(rank int, env *environment) {
			if rank == damaged {
				wrapData(env, func(data transport.Transport) transport.Transport {
					return corruptingTransport{data, int(offset % 2048), patch, true}
				})
			}
		}
		simulate(t, spec{ranks: 4, simBytes: 1 << 20, args: "-wd:action error -wd:timeout 1 -wd:idle 2", adjust: corrupt}, func(_ *testing.T, j *job) {
			c := j.plainCall(kind, allocated, []int{eagerElements, 3000, largeElements, 70_000}[size%4])
			c.eachAllocation(func(o *operand) { j.store(o.whole, make([]byte, len(o.cells))) })
			j.each(func(rank int) error {
				// A verdict need not end a call whose frames were changed into those of another group.
				ctx, cancel := context.WithTimeout(bg, 10*time.Second)
				defer cancel()
				rt := j.ranks[rank]
				return errors.Join(rt.Wait(ctx, c.start(rt)), errorOf(AllGather(ctx, rt.World(), make([]byte, 20_000*rank))))
			})
			j.abandon()
		})
	})
}
