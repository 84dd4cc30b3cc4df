// Package dma has the values that describe a copy: the [Region] at each end, the [Memory]
// that a region lies in, a [Block] of rows, and the [Path] that the bytes took.
//
// Applications get regions from runtime.Alloc or runtime.Attach, and copy between them with
// Runtime.Copy.
package dma

import "github.com/sluice/sluice/internal/base/region"

// A Memory is the host memory of a rank, or one of its GPUs.
type Memory region.Opaque[region.Place]

func (m *Memory) open() *region.Place { return (*region.Opaque[region.Place])(m).Value() }

// Rank returns the rank that owns the memory.
func (m Memory) Rank() int { return int(m.open().Rank) }

// GPU returns the memory's CUDA device number, and whether it is a GPU at all.
func (m Memory) GPU() (ordinal int, ok bool) { return int(m.open().GPU), !m.open().OnHost() }

// String gives "rank 0 host" or "rank 7 gpu0".
func (m Memory) String() string { return m.open().String() }

// A Region is a handle to an array of 1 to 4 dimensions in some rank's memory, or
// to a view of one: a rectangle, a transpose or a field. An array's elements are in
// row-major order: the last index varies fastest.
//
// It is a plain value without pointers. Any rank of the job that gets it, through
// runtime.AllGather for example, can copy from it and to it.
type Region region.Opaque[region.Region]

func (r *Region) open() *region.Region { return (*region.Opaque[region.Region])(r).Value() }

// Memory returns where the region lies.
func (r Region) Memory() Memory { return Memory(region.Hide(r.open().Place)) }

// Shape returns the extent of each dimension.
func (r Region) Shape() []int { return r.open().Extents() }

// ElementBytes returns the size of one element.
func (r Region) ElementBytes() int { return int(r.open().ElementBytes) }

// Bytes returns the size of all the region's elements together.
func (r Region) Bytes() int64 { return r.open().Bytes() }

// String gives the shape and the place, as in "30x30 x 8 B on rank 0 gpu0".
func (r Region) String() string { return r.open().String() }

// A Block is a run of rows to copy: Count of them, from row Src of the source to row Dst of the destination. Row i is
// all the elements whose first index is i. In a 1-dimensional region, that is one element.
type Block struct{ Dst, Src, Count int }
