package cgroup

import (
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
)

// noLimit stands for a limit that is not set. Version 2 writes that as "max", and version 1 as a number close to
// math.MaxInt64.
const noLimit = math.MaxInt64 / 4

// A Cap is the memory that the processes of one group may use in total.
type Cap struct {
	Dir        string
	LimitBytes int64
	// RoomBytes is how much more they can use before the kernel kills one of them. It counts
	// the caches that the kernel would drop first, and the swap that the group may use.
	RoomBytes int64
}

// Caps reads the current memory caps of a [Chain]. freeSwapBytes is the host's free swap space.
func Caps(chain []Group, freeSwapBytes int64) (caps []Cap) {
	swapV2 := sync.OnceValue(func() int64 { return swapRoomV2(chain, freeSwapBytes) })
	for i, g := range chain {
		limit := g.limit("memory.max")
		if g.V1 {
			limit = g.limit("memory.limit_in_bytes")
		}
		// Version 1 also reports the limit of the outer groups, which a container cannot see.
		if g.V1 && i == 0 {
			if inherited, found := g.memoryStat()["hierarchical_memory_limit"]; found {
				limit = min(limit, inherited)
			}
		}
		if limit == noLimit {
			continue
		}
		var room int64
		if g.V1 {
			room = g.roomV1(limit, freeSwapBytes)
		} else {
			room = g.roomV2(limit, swapV2())
		}
		caps = append(caps, Cap{Dir: g.Dir, LimitBytes: limit, RoomBytes: max(room, 0)})
	}
	return caps
}

func (g Group) roomV2(limit, swap int64) int64 {
	stat := g.memoryStat()
	return limit - g.number("memory.current", 0) + stat["active_file"] + stat["inactive_file"] + stat["slab_reclaimable"] + swap
}

func swapRoomV2(chain []Group, room int64) int64 {
	for _, g := range chain {
		if room <= 0 {
			break
		}
		room = min(room, g.limit("memory.swap.max")-g.number("memory.swap.current", 0))
	}
	return max(room, 0)
}

func (g Group) roomV1(limit, swap int64) int64 {
	stat := g.memoryStat()
	if g.limit("memory.swappiness") == 0 {
		swap = 0
	}
	room := limit - g.number("memory.usage_in_bytes", 0) + swap
	// This limit applies to memory and swap together.
	if both, found := stat["hierarchical_memsw_limit"]; found {
		room = min(room, both-g.number("memory.memsw.usage_in_bytes", 0))
	}
	return room + stat["total_active_file"] + stat["total_inactive_file"]
}

func (g Group) limit(name string) int64 { return min(g.number(name, noLimit), noLimit) }

func (g Group) number(name string, otherwise int64) int64 {
	if numbers := g.numbers(name); len(numbers) > 0 {
		return numbers[0]
	}
	return otherwise
}

func (g Group) memoryStat() map[string]int64 {
	text, _ := os.ReadFile(filepath.Join(g.Dir, "memory.stat")) // If the file is missing, no cache counts as free.
	stat := map[string]int64{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if n, err := strconv.ParseInt(value, 10, 64); err == nil {
			stat[name] = n
		}
	}
	return stat
}
