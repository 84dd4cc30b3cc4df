// Package dma has the values that describe a copy: the [Region] at each end, the [Memory]
// that a region lies in, a [Block] of rows, and the [Path] that the bytes took.
//
// Applications get regions from runtime.Alloc or runtime.Attach, and copy between them with
// Runtime.Copy.
package dma

import "github.com/sluice/sluice/internal/base/region"

// A Memory is the host memory of a rank, or one of its GPUs.
type Memory struct{ place region.Place }

// Rank returns the rank that owns the memory.
func (m Memory) Rank() int { return int(m.place.Rank) }

// GPU returns the memory's CUDA device number, and whether it is a GPU at all.
func (m Memory) GPU() (ordinal int, ok bool) { return int(m.place.GPU), !m.place.OnHost() }

// String gives "rank 0 host" or "rank 7 gpu0".
func (m Memory) String() string { return m.place.String() }

// A Region is a handle to an array of 1 to 4 dimensions in some rank's memory, or
// to a view of one: some rows, a rectangle, a transpose or a field. An array's elements are in
// row-major order: the last index varies fastest.
//
// It is a plain value without pointers. Any rank of the job that gets it, through
// runtime.AllGather for example, can copy from it and to it.
type Region struct{ region region.Region }

// Memory returns where the region lies.
func (r Region) Memory() Memory { return Memory{r.region.Place} }

// Shape returns the extent of each dimension.
func (r Region) Shape() []int { return r.region.Extents() }

// ElementBytes returns the size of one element.
func (r Region) ElementBytes() int { return int(r.region.ElementBytes) }

// Bytes returns the size of all the region's elements together.
func (r Region) Bytes() int64 { return r.region.Bytes() }

// String gives the shape and the place, as in "30x30 x 8 B on rank 0 gpu0".
func (r Region) String() string { return r.region.String() }

// A Block is a run of rows to copy: Count of them, from row Src of the source to row Dst of the destination. Row i is
// all the elements whose first index is i. In a 1-dimensional region, that is one element.
type Block struct{ Dst, Src, Count int }
