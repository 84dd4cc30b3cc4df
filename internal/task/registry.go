package task

import (
	"context"
	"fmt"
	"hash/crc32"
	"hash/fnv"
	"slices"
	"strings"
	"sync"

	"github.com/sluice/sluice/internal/base/fault"
)

// MaxValueBytes limits an encoded argument or result.
const MaxValueBytes = 64 << 20

// A Definition is a function that can be spawned.
type Definition struct {
	Name string
	// Signature describes the encodings of the function's argument and result.
	Signature string
	// Origin says where the function is in the source.
	Origin string
	// Run decodes the argument, calls the function and encodes the result.
	Run func(ctx context.Context, argument []byte) (result []byte, err error)

	// A spawn frame identifies its task by these hashes.
	nameHash      uint64
	signatureHash uint32
}

// registry maps a nameHash to its *Definition. All runtimes of the process share it.
var registry sync.Map

// Identify computes the hashes by which other ranks look the Definition up.
func (d *Definition) Identify() {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(d.Name)) // It never fails.
	d.nameHash, d.signatureHash = hash.Sum64(), crc32.ChecksumIEEE([]byte(d.Signature))
}

// Register makes a Definition known to every runtime of the process.
func Register(d *Definition) error {
	d.Identify()
	if known, taken := registry.LoadOrStore(d.nameHash, d); taken {
		other := known.(*Definition)
		return fmt.Errorf("the name is taken by task %q, %s; register each task once", other.Name, other.Origin)
	}
	return nil
}

// Registered returns this process's Definition of the task that d names, with the checks that another rank would make.
func Registered(d *Definition, self int) (*Definition, *fault.Error) {
	return lookUp(d.nameHash, d.signatureHash, self)
}

// lookUp finds the task that another rank has spawned. This rank has only the hashes, so the requester adds the name
// and the signature to the error.
func lookUp(nameHash uint64, signatureHash uint32, self int) (*Definition, *fault.Error) {
	known, found := registry.Load(nameHash)
	if !found {
		var names []string
		for _, d := range registry.Range {
			names = append(names, d.(*Definition).Name)
		}
		slices.Sort(names)
		return nil, fault.New(fault.Mismatch, "rank %d has registered no task of that name, only [%s]; register it on every rank before Init",
			self, strings.Join(names, ", "))
	}
	d := known.(*Definition)
	if d.signatureHash != signatureHash {
		return nil, fault.New(fault.Mismatch, "rank %d has registered it as %s; give it the same types on every rank", self, d.Signature)
	}
	return d, nil
}
