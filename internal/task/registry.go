package task

import (
	"context"
	"fmt"
	"hash/crc32"
	"hash/fnv"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/base/fault"
)

// MaxValueBytes limits an encoded argument or result.
const MaxValueBytes = 64 << 20

// A Definition is a function that can be spawned.
type Definition struct {
	Name string
	// Signature describes the encodings of its argument and result.
	Signature string
	// Origin says where the function is in the source.
	Origin string
	// Run decodes the argument, calls the function and encodes the result.
	Run func(ctx context.Context, argument []byte) (result []byte, err error)

	// A spawn names its task by these hashes of the name and the signature.
	id    uint64
	check uint32
}

// registry is shared by the process's runtimes. The map is replaced, never
// changed, so that a lookup takes no lock.
var registry struct {
	mu   sync.Mutex
	byID atomic.Pointer[map[uint64]*Definition]
}

func definitions() map[uint64]*Definition {
	if byID := registry.byID.Load(); byID != nil {
		return *byID
	}
	return nil
}

// Identify lets the Definition be spawned on other ranks.
func (d *Definition) Identify() {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(d.Name)) // It never fails.
	d.id, d.check = hash.Sum64(), crc32.ChecksumIEEE([]byte(d.Signature))
}

// Register makes a Definition known to every runtime of the process.
func Register(d *Definition) error {
	d.Identify()
	registry.mu.Lock()
	defer registry.mu.Unlock()
	if other := definitions()[d.id]; other != nil {
		return fmt.Errorf("the name is taken by task %q, %s; register each task once, at package level", other.Name, other.Origin)
	}
	byID := map[uint64]*Definition{d.id: d}
	maps.Copy(byID, definitions())
	registry.byID.Store(&byID)
	return nil
}

// lookUp finds what another rank has spawned. The error leaves it to that rank to
// say what it asked for.
func lookUp(id uint64, check uint32, rank int) (*Definition, *fault.Error) {
	d := definitions()[id]
	if d == nil {
		var names []string
		for _, known := range definitions() {
			names = append(names, known.Name)
		}
		slices.Sort(names)
		return nil, fault.New(fault.Mismatch, "rank %d has registered no task of that name, only [%s]; register it on every rank before Init",
			rank, strings.Join(names, ", "))
	}
	if d.check != check {
		return nil, fault.New(fault.Mismatch, "rank %d has registered it as %s; give it the same types on every rank", rank, d.Signature)
	}
	return d, nil
}
