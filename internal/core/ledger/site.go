package ledger

import (
	"fmt"
	"hash/crc32"
	goruntime "runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/base/cpu"
	"github.com/sluice/sluice/watchdog"
)

// A Site is a place in the application's code. It is cheap to capture, and is formatted only for a report.
type Site uintptr

// A knownSite is the site that a chain of return addresses leads to, once inlined functions and wrappers are resolved.
type knownSite struct {
	addresses [4]uintptr
	site      Site
}

// knownSites is a cache, by a hash of the addresses. Resolving them takes as long as a round trip to another core.
var knownSites [1024]atomic.Pointer[knownSite]

// Caller returns the call site of the function that calls Caller.
//
//go:noinline
func Caller() Site {
	var addresses [4]uintptr
	cpu.ReturnAddresses(&addresses)
	hash := uint64(addresses[0]+3*addresses[1]+5*addresses[2]+7*addresses[3]) * 0x9e3779b97f4a7c15
	cached := &knownSites[hash>>54]
	if known := cached.Load(); known != nil && known.addresses == addresses {
		return known.site
	}
	var pc [1]uintptr
	goruntime.Callers(3, pc[:])
	if cpu.HasFramePointers {
		cached.Store(&knownSite{addresses, Site(pc[0])})
	}
	return Site(pc[0])
}

// maxNamedSites bounds the sites of other languages, which can generate code. They are numbered from 1, below the
// address of any Go code.
const maxNamedSites = 1<<16 - 1

type sourceLine struct {
	file string
	line int
}

var namedSites struct {
	sync.RWMutex
	byLine map[sourceLine]Site
	texts  []string
}

// SiteAt returns the site of a line in another language, or the zero Site if there are too many. It does not keep file.
func SiteAt(file string, line int) Site {
	sites := &namedSites
	sites.RLock()
	site, known := sites.byLine[sourceLine{file, line}]
	sites.RUnlock()
	if known {
		return site
	}
	sites.Lock()
	defer sites.Unlock()
	site, known = sites.byLine[sourceLine{file, line}]
	if known || len(sites.texts) == maxNamedSites {
		return site
	}
	if sites.byLine == nil {
		sites.byLine = map[sourceLine]Site{}
	}
	sites.texts = append(sites.texts, fmt.Sprintf("%s:%d", file, line))
	sites.byLine[sourceLine{strings.Clone(file), line}] = Site(len(sites.texts))
	return Site(len(sites.texts))
}

// String returns the file and the line, or "" for the zero Site.
func (s Site) String() string {
	if s == 0 {
		return ""
	}
	if s <= maxNamedSites {
		namedSites.RLock()
		defer namedSites.RUnlock()
		return namedSites.texts[s-1]
	}
	frame, _ := goruntime.CallersFrames([]uintptr{uintptr(s)}).Next()
	return fmt.Sprintf("%s:%d", frame.File, frame.Line)
}

// A Group is the ranks of a collective. It never changes.
type Group struct {
	// Name is empty for the world.
	Name  string
	Ranks []int
}

// String returns text that is the same on all members, and differs between groups. It returns "" for nil.
func (g *Group) String() string {
	const listed = 12
	switch {
	case g == nil:
		return ""
	case g.Name == "":
		return watchdog.WorldGroup
	case len(g.Ranks) <= listed:
		return fmt.Sprintf("group %q of ranks %v", g.Name, g.Ranks)
	}
	return fmt.Sprintf("group %q of %s #%08x", g.Name,
		watchdog.NameRanks(slices.Sorted(slices.Values(g.Ranks))), crc32.ChecksumIEEE(fmt.Append(nil, g.Ranks)))
}
