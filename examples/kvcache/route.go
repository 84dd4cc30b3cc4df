package main

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)

const (
	// batchRequests is how many requests are served at a time. Every cache has room for that many.
	batchRequests = 8
	requestPages  = 24
	cachePages    = batchRequests * requestPages
)

// A handoff is one request in progress.
type handoff struct {
	from, to           sequence
	prefilled, decoded runtime.Future[uint32]
	path               dma.Path
}

// route serves the requests in batches. It waits for each batch, because the next batch reuses its pages.
func route(ctx context.Context, rt *runtime.Runtime, prefillCaches, decodeCaches []dma.Region, requests int) error {
	for first := 0; first < requests; first += batchRequests {
		// Choose the pages at random, as the free list of a long-running server would.
		sources, destinations := rand.Perm(cachePages), rand.Perm(cachePages)
		batch := make([]handoff, min(batchRequests, requests-first))
		for i := range batch {
			request, h := first+i, &batch[i]
			h.from = sequence{request, prefillCaches[request%len(prefillCaches)], sources[i*requestPages:][:requestPages]}
			h.to = sequence{request, decodeCaches[request/len(prefillCaches)%len(decodeCaches)], destinations[i*requestPages:][:requestPages]}
			h.start(ctx, rt)
		}
		for i := range batch {
			if err := batch[i].finish(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// start submits the prefill, the copy and the decode without waiting. Their preconditions put them in order.
func (h *handoff) start(ctx context.Context, rt *runtime.Runtime) {
	blocks := make([]dma.Block, len(h.from.pages))
	for i := range blocks {
		blocks[i] = dma.Block{Dst: h.to.pages[i], Src: h.from.pages[i], Count: 1}
	}
	label := runtime.Label(fmt.Sprint("request ", h.from.request))
	h.prefilled = prefill.Spawn(ctx, rt, h.from.cache.Memory().Rank(), h.from, label)
	moved := rt.CopyBlocks(ctx, h.to.cache, h.from.cache, blocks, runtime.After(h.prefilled.Event()), label, runtime.RecordPath(&h.path))
	h.decoded = decode.Spawn(ctx, rt, h.to.cache.Memory().Rank(), h.to, runtime.After(moved), label)
}

func (h *handoff) finish(ctx context.Context) error {
	// If the prefill or the copy fails, the decode fails too, so this wait reports any failure.
	got, err := h.decoded.Wait(ctx)
	if err != nil {
		return err
	}
	want, err := h.prefilled.Wait(ctx)
	if err != nil {
		return err
	}
	if got != want {
		return fmt.Errorf("request %d was prefilled with checksum %08x, but decoded with %08x", h.from.request, want, got)
	}
	_, err = fmt.Printf("request %d: %d pages, %v -> %v by %v, checksum %08x\n",
		h.from.request, len(h.from.pages), h.from.cache.Memory(), h.to.cache.Memory(), h.path, got)
	return err
}
