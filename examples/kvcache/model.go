package main

import (
	"context"
	"hash/crc32"
	"math/rand/v2"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)

// A page holds the keys and values of a few tokens.
type page [32 << 10]byte

// A sequence lists the pages of one request in a cache, in the order of the request's tokens.
type sequence struct {
	request int
	cache   dma.Region
	pages   []int
}

// prefill computes a request's pages, and returns their checksum.
var prefill = runtime.Register("prefill", func(ctx context.Context, s sequence) (uint32, error) {
	cache, err := runtime.Slice[page](runtime.FromContext(ctx), s.cache)
	if err != nil {
		return 0, err
	}
	model := rand.NewPCG(uint64(s.request), 0)
	for _, p := range s.pages {
		for i := range cache[p] {
			cache[p][i] = byte(model.Uint64())
		}
	}
	return checksum(cache, s.pages), nil
})

// decode reads a request's pages, and returns their checksum.
var decode = runtime.Register("decode", func(ctx context.Context, s sequence) (uint32, error) {
	cache, err := runtime.Slice[page](runtime.FromContext(ctx), s.cache)
	if err != nil {
		return 0, err
	}
	return checksum(cache, s.pages), nil
})

func checksum(cache []page, pages []int) (sum uint32) {
	for _, p := range pages {
		sum = crc32.Update(sum, crc32.IEEETable, cache[p][:])
	}
	return sum
}
