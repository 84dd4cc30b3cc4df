package mem

import (
	"testing"

	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/testing/ucxtest"
)

// Otherwise MPI would send the old pages of the next region at that address.
func TestMPIsRegistrationCacheIsToldOfReleasedPages(t *testing.T) {
	ucxtest.WithMemoryHooks(t, func(t *testing.T, _ ucxtest.Install) {
		j := newJob(t, 1<<30)
		h, failure := j.owner.AllocHost(batchBytes)
		j.must(failure)
		var ref Ref
		j.must(j.owner.Pin(&ref, 0, region.Host, h))
		freed := ucxtest.Released(ref.Host)
		ref.Release()
		j.must(j.owner.Free(h, batchBytes))
		if ucxtest.Count(t, freed) == 0 {
			t.Errorf("after Free, the cache was not told that we %s", freed)
		}

		// This is how pinned regions end.
		mapping, err := memfd.Private(3 * batchBytes)
		if err != nil {
			t.Fatal(err)
		}
		unmapped := ucxtest.Released(mapping)
		memfd.Unmap(mapping)
		if ucxtest.Count(t, unmapped) == 0 {
			t.Errorf("after Unmap, the cache was not told that we %s", unmapped)
		}
	})
}
