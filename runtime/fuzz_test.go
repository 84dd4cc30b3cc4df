package runtime

import (
	"errors"
	"testing"

	"github.com/sluice/sluice/internal/job/networks"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/wire"
)

// A garbler overwrites part of what a rank reads.
type garbler struct {
	transport.Transport
	offset int
	patch  []byte
}

func (g garbler) Open(s transport.Stream, peer int, dialed bool) (transport.Conn, error) {
	conn, err := g.Transport.Open(s, peer, dialed)
	return &garbled{Conn: conn, ahead: g.offset, patch: g.patch}, err
}

type garbled struct {
	transport.Conn
	ahead int
	patch []byte
}

func (g *garbled) Read(p []byte) (int, error) {
	n, err := g.Conn.Read(p)
	skipped := min(g.ahead, n)
	g.ahead, g.patch = g.ahead-skipped, g.patch[copy(p[skipped:n], g.patch):]
	return n, err
}

// FuzzFrames garbles a real conversation, so that the parsers meet damage in frames that
// would otherwise be taken. The results may then be anything, but no rank may panic or
// hang, and every buffer must come back.
func FuzzFrames(f *testing.F) {
	for kind := range wire.Kind(wire.Kinds + 1) {
		f.Add(true, uint16(0), append(wire.AppendHeader(nil, kind, 12), noise(uint64(kind), 12)...))
	}
	for offset := uint16(0); offset < 900; offset += 37 {
		f.Add(offset%2 == 0, offset, []byte{0xff})
	}
	f.Fuzz(func(t *testing.T, second bool, offset uint16, patch []byte) {
		garble := func(rank int, env *environment) {
			if listen := env.listen; (rank == 1) == second {
				env.listen = func(config networks.Config) (networks.Listeners, error) {
					l, err := listen(config)
					l.Data = []transport.Transport{garbler{l.Data[0], int(offset % 2048), patch}}
					return l, err
				}
			}
		}
		simulate(t, spec{ranks: 2, args: "-gex:obcount 2 -gex:obsize 4k -wd:timeout 1 -wd:idle 2", adjust: garble}, func(_ *testing.T, j *job) {
			near, far, cue := j.zeros(0, 64), j.zeros(1, 64), j.ranks[1].NewUserEvent("cue")
			j.each(func(rank int) error {
				rt := j.ranks[rank]
				_, err := AllGather(bg, rt.World(), make([]byte, 40))
				if rank == 1 {
					return err
				}
				return errors.Join(err, rt.Wait(bg,
					rt.Copy(bg, far, near), rt.Copy(bg, span(near, 0, 8), span(far, 8, 16)), Fill(bg, rt, far, uint8(1)),
					Reduce[uint8](bg, rt, far, near, Sum), rt.Copy(bg, span(far, 0, 8), span(far, 8, 16), After(cue.Event())),
					stampTask.Spawn(bg, rt, 1, parcel{text: "x"}).Event(), rt.Trigger(bg, cue),
				))
			})
			j.close()
		})
	})
}
