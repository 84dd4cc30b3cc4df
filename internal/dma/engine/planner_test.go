package engine

import (
	"cmp"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/layout"
	"github.com/sluice/sluice/internal/dma/rdma"
	"github.com/sluice/sluice/internal/net/transport"
)

func TestPlanner(t *testing.T) {
	// The planner is rank 0. Rank 1 is on its host, rank 2 is reached by RDMA, and rank 3 by neither.
	p := planner{mayShareMemory: func(a, b int) bool { return a == 0 && b == 1 }, network: rdma.Network{
		Registrar: struct{ transport.Registrar }{}, Reaches: func(rank int) bool { return rank == 2 }, BindCUDA: true,
	}}
	onGPU := func(rank, ordinal int32) datapath.End {
		return datapath.End{Place: region.Place{Rank: rank, GPU: ordinal}}
	}
	host := func(rank int32) datapath.End { return onGPU(rank, region.Host) }
	attached := func(rank int32) datapath.End {
		end := host(rank)
		end.Handle.Slot = region.AttachedBit
		return end
	}
	const large = rdma.MinBytes
	var (
		fill      = func(s *datapath.Spec, _ *planner) { s.SetFill([]byte{1}) }
		reduce    = func(s *datapath.Spec, _ *planner) { s.Kernel = arith.Kernel(arith.Sum) }
		shortRuns = func(s *datapath.Spec, _ *planner) { s.Dst.Layout.Run = rdma.MinRunBytes - 1 }
		noRDMA    = func(_ *datapath.Spec, p *planner) { p.network = rdma.Network{} }
		unbound   = func(_ *datapath.Spec, p *planner) { p.network.BindCUDA = false }
	)
	for _, c := range []struct {
		name     string
		dst, src datapath.End
		bytes    int64
		change   func(*datapath.Spec, *planner)
		// want lists the paths in the order in which they are chosen, if each but the last refuses the copy.
		want string
	}{
		{"within the rank", host(0), attached(0), 8, nil, "memcpy"},
		{"to a peer", host(3), host(0), 8, nil, "mapped stream"},
		{"from a peer", host(0), host(3), 8, nil, "mapped request"},
		{"third party", host(2), host(1), 8, nil, "mapped request"},
		{"within a peer", host(1), host(1), 8, nil, "memcpy request"},
		{"from own attached memory", host(1), attached(0), 8, nil, "mapped stream"},
		{"to a peer's attached memory", attached(1), host(0), 8, nil, "stream"},
		{"from a peer's attached memory", host(0), attached(1), 8, nil, "request"},
		{"fill of a peer", host(1), host(1), 8, fill, "memcpy request"},
		{"fill of a peer's GPU", onGPU(1, 0), host(1), 8, fill, "request"},
		{"reduction from a peer", host(0), host(1), 8, reduce, "mapped request"},
		{"reduction into a peer", host(2), host(0), large, reduce, "stream"},
		{"reduction within a peer", host(1), host(1), 8, reduce, "request"},

		{"large", host(2), host(0), large, nil, "mapped ucx-put stream"},
		{"not large enough", host(2), host(0), large - 1, nil, "mapped stream"},
		{"large with short runs", host(2), host(0), large, shortRuns, "mapped stream"},
		{"large beyond RDMA's reach", host(3), host(0), large, nil, "mapped stream"},
		{"large without RDMA", host(2), host(0), large, noRDMA, "mapped stream"},

		{"within a GPU", onGPU(0, 0), onGPU(0, 0), 8, nil, "gpu"},
		{"between own GPUs", onGPU(0, 1), onGPU(0, 0), 8, nil, "gpu-peer gpu"},
		{"upload", onGPU(0, 0), host(0), 8, nil, "host-gpu"},
		{"download", host(0), onGPU(0, 0), 8, nil, "host-gpu"},
		{"fill of a GPU", onGPU(0, 0), host(0), 8, fill, "gpu staged-host"},
		{"reduction from a GPU", host(0), onGPU(0, 0), 8, reduce, "staged-host"},
		{"to a near GPU", onGPU(1, 0), onGPU(0, 0), 8, nil, "gpu-ipc staged"},
		{"nothing to a near GPU", onGPU(1, 0), onGPU(0, 0), 0, nil, "staged"},
		{"reduction into a near GPU", onGPU(1, 0), onGPU(0, 0), 8, reduce, "staged"},
		{"host to a near GPU", onGPU(1, 0), host(0), 8, nil, "staged"},
		{"from a near GPU", onGPU(0, 0), onGPU(1, 0), 8, nil, "request"},
		{"large to a far GPU", onGPU(2, 0), host(0), large, nil, "gpudirect staged"},
		{"large to a far GPU without bindcuda", onGPU(2, 0), host(0), large, unbound, "staged"},
		{"small to a far GPU", onGPU(2, 0), onGPU(0, 0), 8, nil, "staged"},
	} {
		s, p := datapath.Spec{Dst: c.dst, Src: c.src, Bytes: c.bytes}, p
		s.Dst.Layout, s.Src.Layout = layout.Dense(c.bytes), layout.Dense(c.bytes)
		if c.change != nil {
			c.change(&s, &p)
		}
		names := map[region.Path]string{askSource: "request", region.PathStreamed: "stream", region.PathStaged: "staged"}
		var got []string
		var refused pathSet
		for range strings.Fields(c.want) {
			path := p.choose(&s, refused)
			got = append(got, cmp.Or(names[path], path.String()))
			refused |= 1 << path
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: the planner chose %v, want %s", c.name, got, c.want)
		}
	}
}
