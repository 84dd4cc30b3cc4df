package layout

// A Block is a two-dimensional piece of a copy: Rows rows of Width bytes.
type Block struct {
	// Dst and Src are the offsets of the first row.
	Dst, Src           int64
	Width, Rows        int64
	DstPitch, SrcPitch int64
}

// Bytes returns the number of positions that the block covers.
func (b Block) Bytes() int64 { return b.Width * b.Rows }

// RunAt returns the offset of a position, and how many bytes are contiguous
// from there.
func (l *Layout) RunAt(position int64) (offset, length int64) {
	offset, length, _ = l.seek(position)
	if l.Length != 0 {
		length = min(length, l.Length-position)
	}
	return offset, length
}

// seek is like RunAt, and also returns how many runs the fastest dimension has left, including this one. It ignores
// where a window ends.
func (l *Layout) seek(position int64) (offset, length, runs int64) {
	if l.Dims == 0 {
		return l.Offset + position, l.Run - position, 1
	}
	position += l.Skip
	index, within := position/l.Run, position%l.Run
	offset, runs = l.Offset+within, l.Outer[0].Count-index%l.Outer[0].Count
	for _, d := range l.Outer[:l.Dims] {
		offset += index % d.Count * d.Stride
		index /= d.Count
	}
	return offset, l.Run - within, runs
}

// rows returns how many rows of the given width follow at one pitch.
func (l *Layout) rows(width, length, runs int64) (rows, pitch int64) {
	if width == l.Run && l.Dims > 0 {
		return runs, l.Outer[0].Stride
	}
	return length / width, width
}

// NextBlock returns the largest block of at most limit bytes that starts at
// position dstAt of dst and srcAt of src. limit must be positive.
func NextBlock(dst *Layout, dstAt int64, src *Layout, srcAt, limit int64) Block {
	dstOffset, dstLength, dstRuns := dst.seek(dstAt)
	srcOffset, srcLength, srcRuns := src.seek(srcAt)
	width := min(dstLength, srcLength, limit)
	if width == limit {
		return Block{Dst: dstOffset, Src: srcOffset, Width: width, Rows: 1, DstPitch: width, SrcPitch: width}
	}
	dstRows, dstPitch := dst.rows(width, dstLength, dstRuns)
	srcRows, srcPitch := src.rows(width, srcLength, srcRuns)
	return Block{
		Dst: dstOffset, Src: srcOffset, Width: width, Rows: min(dstRows, srcRows, limit/width),
		DstPitch: dstPitch, SrcPitch: srcPitch,
	}
}
