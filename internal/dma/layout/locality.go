package layout

const (
	lineBytes = 64
	pageBytes = 4 << 10
	// nearBytes is about the size of a core's private cache, and cacheBytes that of the shared one.
	nearBytes  = 1 << 20
	cacheBytes = 32 << 20
)

// A locality says which cache would still hold the runs of a copy if the copy were repeated.
type locality uint8

const (
	// near means that the runs fit the core's private cache.
	near locality = iota
	// far means that the runs of an end are worth prefetching.
	far
)

func localityOf(to, from *Layout) locality {
	if to.outgrows(nearBytes) || from.outgrows(nearBytes) {
		return far
	}
	return near
}

// outgrows reports whether each run starts on a cache line of its own, and those lines overflow a cache. A stride that
// is a multiple of a power of two uses only some of the cache's sets, and so overflows it sooner.
func (l *Layout) outgrows(cacheBytes int64) bool {
	runs, stride := int64(1), l.Outer[0].Stride
	for _, d := range l.Outer[:l.Dims] {
		runs *= d.Count
	}
	return stride >= lineBytes && min(runs, cacheBytes)*min(max(stride&-stride, lineBytes), pageBytes) >= cacheBytes
}
