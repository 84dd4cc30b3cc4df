package mem

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/region"
)

var churnAllocations = flag.Int("allocations", 20_000, "how many regions TestMemoryFollowsWhatIsLive allocates and frees")

// A usage is what one rank's memory costs its owner and a peer together.
type usage struct{ residentBytes, pageTableBytes, mappings, fileBytes int64 }

func (j *job) stat(s *Space) (stat unix.Stat_t) {
	if err := unix.Fstat(s.address.FD, &stat); err != nil {
		j.t.Fatal(err)
	}
	return stat
}

func pageTableBytes(t *testing.T) int64 {
	status, err := os.ReadFile("/proc/self/status")
	_, rest, _ := strings.Cut(string(status), "VmPTE:")
	var kib int64
	if _, scanErr := fmt.Sscan(rest, &kib); scanErr != nil {
		t.Fatal(err, scanErr)
	}
	return kib << 10
}

// mixedSize is mostly small, and now and then so large that it has a segment of its own.
func mixedSize(random *rand.Rand) int64 {
	low, high := 0.0, 14.0
	switch kind := random.IntN(1000); {
	case kind == 0:
		low, high = 20, 25
	case kind < 100:
		low, high = 14, 20
	}
	return int64(math.Exp2(low + (high-low)*random.Float64()))
}

// The limits are those that docs/architecture.md states.
func TestMemoryFollowsWhatIsLive(t *testing.T) {
	type testRegion struct {
		handle region.Handle
		bytes  int64
		mark   byte
	}
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	tablesBefore, mappingsBefore := pageTableBytes(t), mappings(t)
	j := newJob(t, -1)
	var (
		live                []testRegion
		liveBytes, mostLive int64
		worst               usage
	)
	// visit checks one byte of each page of a region, and then has the owner change it.
	visit := func(s *Space, r testRegion, want byte) {
		ref := j.pin(s, r.handle)
		for at := int64(0); at < r.bytes; at += pageBytes {
			if ref.Host[at] != want {
				t.Fatalf("byte %d of %d is %d, want %d", at, r.bytes, ref.Host[at], want)
			}
			if s == j.owner {
				ref.Host[at] = r.mark
			}
		}
		ref.Release()
	}
	free := func() {
		i := random.IntN(len(live))
		r := live[i]
		live[i], live = live[len(live)-1], live[:len(live)-1]
		visit(j.peer, r, r.mark)
		j.must(j.owner.Free(r.handle, r.bytes))
		j.refused(j.peer.Pin(new(Ref), 0, region.Host, r.handle), Freed(0).Code, "has freed")
		liveBytes -= r.bytes
	}
	checkUsage := func() usage {
		// The sweepers would do this within a second.
		j.owner.sweep()
		j.peer.sweep()
		stat := j.stat(j.owner)
		u := usage{stat.Blocks * 512, pageTableBytes(t) - tablesBefore, int64(mappings(t) - mappingsBefore), stat.Size}
		const processes = 2
		excess := usage{
			u.residentBytes - 2*liveBytes, u.pageTableBytes/processes - 2*liveBytes/(pageBytes/8),
			u.mappings/processes - 2*liveBytes/(segmentBytes/4), u.fileBytes - 2*mostLive,
		}
		if excess.residentBytes > 16<<20 || excess.pageTableBytes > 2<<20 || excess.mappings > 32 || excess.fileBytes > 256<<20 {
			t.Fatalf("%d B in %d regions cost %+v, which is beyond twice their need by %+v", liveBytes, len(live), u, excess)
		}
		worst = usage{
			max(worst.residentBytes, excess.residentBytes), max(worst.pageTableBytes, excess.pageTableBytes),
			max(worst.mappings, excess.mappings), max(worst.fileBytes, excess.fileBytes),
		}
		return u
	}
	var last usage
	for i := range *churnAllocations {
		r := testRegion{bytes: mixedSize(random), mark: byte(1 + i%255)}
		r.handle = j.alloc(r.bytes)
		visit(j.owner, r, 0)
		visit(j.peer, r, r.mark)
		live, liveBytes = append(live, r), liveBytes+r.bytes
		mostLive = max(mostLive, liveBytes)
		// The number of regions swings widely, so that few of many survive.
		swing := 1 - math.Cos(2*math.Pi*float64(i)/float64(*churnAllocations)*4.5)
		for len(live) > 100+int(swing*float64(min(*churnAllocations/16, 10_000))) {
			free()
		}
		if i%500 == 499 {
			last = checkUsage()
		}
	}
	t.Logf("at the end %d B in %d regions cost %+v; the peak was %d B", liveBytes, len(live), last, mostLive)
	for len(live) > 0 {
		free()
	}
	t.Logf("with nothing live the cost is %+v", checkUsage())
	t.Logf("the most beyond twice the need, for each process: %+v", worst)
}

func TestSurvivorsKeepNothingOfTheirNeighbours(t *testing.T) {
	for _, scratchBytes := range []int64{4000, 100 << 10, segmentBytes / 4} {
		before := mappings(t)
		j := newJob(t, -1)
		for range 2000 {
			j.mapped(lineBytes)
			j.must(j.owner.Free(j.mapped(scratchBytes), scratchBytes))
		}
		j.peer.sweep()
		stat := j.stat(j.owner)
		if n := mappings(t) - before; n > 10 || stat.Blocks*512 > 1<<20 || stat.Size > holdPageOffset(holdPages)+2*segmentBytes {
			t.Errorf("among scratch regions of %d B: %d mappings, and %d B resident in a file of %d B", scratchBytes, n, stat.Blocks*512, stat.Size)
		}
	}
}
