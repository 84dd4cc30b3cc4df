package layout

const (
	lineBytes = 64
	pageBytes = 4 << 10
	// nearBytes is about the cache that a core has to itself, and cacheBytes the one that
	// it shares.
	nearBytes  = 1 << 20
	cacheBytes = 32 << 20
)

// A locality says how far from the core the runs of a copy will be, were it repeated.
type locality uint8

const (
	near locality = iota
	// far: the runs of an end are worth prefetching.
	far
	// uncached: the destination's first run has left every cache when its last is written.
	uncached
)

func localityOf(to, from *Layout) locality {
	switch {
	case to.outgrows(cacheBytes):
		return uncached
	case to.outgrows(nearBytes) || from.outgrows(nearBytes):
		return far
	}
	return near
}

// outgrows reports whether the runs start on lines of their own, and those overflow a
// cache. A stride that is a multiple of a power of two uses only a fraction of its sets.
func (l *Layout) outgrows(cacheBytes int64) bool {
	runs, stride := int64(1), l.Outer[0].Stride
	for _, d := range l.Outer[:l.Dims] {
		runs *= d.Count
	}
	return stride >= lineBytes && min(runs, cacheBytes)*min(max(stride&-stride, lineBytes), pageBytes) >= cacheBytes
}
