// Command kvcache moves the pages of key-value caches as an inference server does.
// Rank 0 routes each request to a prefill rank, which computes its pages, and to a
// decode rank, which uses them. The pages go straight from the one to the other.
//
//	go build ./examples/kvcache && sluice run -n 5 -nodes 2 -- ./kvcache -prefill 2 -requests 16
//
// The caches are in host memory, and random bytes stand in for a model.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)

// Requests are served in batches, and every cache has room for the pages of one batch.
const batchRequests, requestPages = 8, 24

func main() {
	prefillRanks := flag.Int("prefill", 1, "how many ranks prefill; the others, except rank 0, decode")
	requests := flag.Int("requests", 8, "how many requests to serve")
	sluiceFlags := runtime.Flags(flag.CommandLine)
	flag.Parse()
	rt, err := runtime.Init(context.Background(), nil, sluiceFlags, runtime.Setup(newCache))
	if err == nil {
		if rt.Rank() == 0 {
			err = route(context.Background(), rt, *prefillRanks, *requests)
		}
		err = cmp.Or(err, rt.Close()) // The other ranks run their tasks in Close, until the whole job is done.
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "kvcache:", err)
		os.Exit(runtime.ExitStatus(err))
	}
}

type request struct{ number, prefillRank, decodeRank int }

// route waits for each batch, because the next batch reuses its pages.
func route(ctx context.Context, rt *runtime.Runtime, prefillRanks, requests int) error {
	decodeRanks := rt.Size() - 1 - prefillRanks
	if prefillRanks < 1 || decodeRanks < 1 {
		return fmt.Errorf("%w: -prefill %d with %d ranks; a job needs a router, a prefill rank and a decode rank, as in: sluice run -n 3 -- ./kvcache",
			runtime.ErrUsage, prefillRanks, rt.Size())
	}
	for first := 0; first < requests; first += batchRequests {
		var batch []runtime.Future[string]
		for n := first; n < min(first+batchRequests, requests); n++ {
			r := request{n, 1 + n%prefillRanks, 1 + prefillRanks + n/prefillRanks%decodeRanks}
			prefilled := prefill.Spawn(ctx, rt, r.prefillRank, r).Event()
			batch = append(batch, decode.Spawn(ctx, rt, r.decodeRank, r, runtime.After(prefilled)))
		}
		for i, decoded := range batch {
			summary, err := decoded.Wait(ctx) // If the prefill fails, so does the decode.
			if err != nil {
				return rt.Abort(err)
			}
			fmt.Printf("request %d: %s\n", first+i, summary)
		}
	}
	return nil
}

// A page holds the keys and values of a few tokens.
type page [32 << 10]byte

// A cache is the state of a rank. order lists its pages at random, as the free list of a long-running server would.
type cache struct {
	region dma.Region
	pages  []page
	order  []int
}

func newCache(_ context.Context, rt *runtime.Runtime) (cache, error) {
	region, err := runtime.Alloc[page](rt, rt.HostMemory(), batchRequests*requestPages)
	if err != nil {
		return cache{}, err
	}
	pages, err := runtime.Slice[page](rt, region)
	return cache{region, pages, rand.Perm(len(pages))}, err
}

// pagesOf lists the pages of a request, in the order of its tokens.
func (c cache) pagesOf(r request) []int {
	return c.order[r.number%batchRequests*requestPages:][:requestPages]
}

func (c cache) checksum(r request) (sum uint32) {
	for _, p := range c.pagesOf(r) {
		sum = crc32.Update(sum, crc32.IEEETable, c.pages[p][:])
	}
	return sum
}

// A handoff is the message that tells a decode rank where a request's pages are. Its tag is the request's number.
type handoff struct {
	region   dma.Region
	pages    []int
	checksum uint32
}

// prefill computes a request's pages. It must not wait for its handoff, because decode starts only once it has returned.
var prefill = runtime.Register("prefill", func(ctx context.Context, r request) (struct{}, error) {
	rt := runtime.FromContext(ctx)
	c, err := runtime.State[cache](rt)
	if err != nil {
		return struct{}{}, err
	}
	model := rand.NewPCG(uint64(r.number), 0)
	for _, p := range c.pagesOf(r) {
		for i := range c.pages[p] {
			c.pages[p][i] = byte(model.Uint64())
		}
	}
	runtime.SendValue(ctx, rt, r.decodeRank, r.number, handoff{c.region, c.pagesOf(r), c.checksum(r)})
	return struct{}{}, nil
})

// decode copies a request's pages into this rank's cache, and checks them.
var decode = runtime.Register("decode", func(ctx context.Context, r request) (string, error) {
	rt := runtime.FromContext(ctx)
	var from handoff
	c, err := runtime.State[cache](rt)
	if err := cmp.Or(err, rt.Wait(ctx, runtime.ReceiveValue(ctx, rt, r.prefillRank, r.number, &from))); err != nil {
		return "", err
	}
	var blocks []dma.Block
	for i, p := range c.pagesOf(r) {
		blocks = append(blocks, dma.Block{Dst: p, Src: from.pages[i], Count: 1})
	}
	var path dma.Path
	if err := rt.Wait(ctx, rt.CopyBlocks(ctx, c.region, from.region, blocks, runtime.RecordPath(&path))); err != nil {
		return "", err
	}
	if got := c.checksum(r); got != from.checksum {
		return "", fmt.Errorf("request %d was prefilled with checksum %08x, but decoded with %08x", r.number, from.checksum, got)
	}
	return fmt.Sprintf("%d pages, %v -> %v by %v, checksum %08x", len(blocks), from.region.Memory(), c.region.Memory(), path, from.checksum), nil
})
