package runtime

import (
	"errors"
	"testing"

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
}

func (g corruptingTransport) Open(s transport.Stream, peer int, dialed bool) (transport.Conn, error) {
	conn, err := g.Transport.Open(s, peer, dialed)
	return &corruptingConn{Conn: conn, ahead: g.offset, patch: g.patch}, err
}

type corruptingConn struct {
	transport.Conn
	ahead int
	patch []byte
}

func (g *corruptingConn) Read(p []byte) (int, error) {
	n, err := g.Conn.Read(p)
	skipped := min(g.ahead, n)
	g.ahead, g.patch = g.ahead-skipped, g.patch[copy(p[skipped:n], g.patch):]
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
					return corruptingTransport{data, int(offset % 2048), patch}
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
