package region

import (
	"cmp"
	"slices"
)

// maxOverlapSteps bounds the search for a shared byte. Views with the same strides need at most 2^MaxDims steps. Only
// interleaved views with different strides need many, and beyond the bound they are taken to overlap.
const maxOverlapSteps = 1 << 16

// Overlaps reports whether two regions with the same handle share a byte.
func (r *Region) Overlaps(other *Region) bool {
	return r.Handle == other.Handle && r.Place == other.Place && r.OverlapsAt(other, other.Offset-r.Offset)
}

// OverlapsAt reports whether r would share a byte with a region whose first element lay distance bytes after r's.
func (r *Region) OverlapsAt(other *Region, distance int64) bool {
	ours, theirs := r.Span(), other.Span()
	if ours == 0 || theirs == 0 || distance >= ours || -distance >= theirs {
		return false
	}
	// Count r's bytes forward from its first, and the other's backward from its last. They share a byte if some two such
	// positions add up to the distance between those ends. Dimensions with equal strides then act as one.
	var all [2 * MaxDims]Dim
	dims := all[:0]
	for _, from := range [...]*Region{r, other} {
		for d, count := range from.Shape[:from.Dims] {
			at := slices.IndexFunc(dims, func(known Dim) bool { return known.Stride == from.Strides[d] })
			if at >= 0 {
				dims[at].Count += count - 1
			} else if count > 1 {
				dims = append(dims, Dim{Count: count, Stride: from.Strides[d]})
			}
		}
	}
	slices.SortFunc(dims, func(a, b Dim) int { return cmp.Compare(b.Stride, a.Stride) })
	steps := maxOverlapSteps
	return addsUpTo(uint64(distance)+uint64(theirs-1), dims, uint64(ours-1)+uint64(theirs-1), &steps)
}

// addsUpTo reports whether sum is one index of each dimension times its stride, plus a position within the elements.
// most is the largest such sum, and is at least sum.
func addsUpTo(sum uint64, dims []Dim, most uint64, steps *int) bool {
	if len(dims) == 0 {
		return true
	}
	stride, last := uint64(dims[0].Stride), uint64(dims[0].Count-1)
	rest := most - last*stride
	for index := min(sum/stride, last); sum-index*stride <= rest; index-- {
		*steps--
		if *steps < 0 || addsUpTo(sum-index*stride, dims[1:], rest, steps) {
			return true
		}
		if index == 0 {
			break
		}
	}
	return false
}
