package runtime

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/testenv"
)

const (
	pieceBytes = 256 << 10
	// longestRefusal is how long the manual says that a refusal may outlast its cause.
	longestRefusal = 8 * time.Second
)

// atEachEnd runs a test of copies from rank 0 to rank 1 twice: once with rank set to the source, and once to the
// destination. copyBy makes a copy whose end on that rank is the given region, and checks its path and its bytes.
func atEachEnd(t *testing.T, test func(t *testing.T, j *job, f *fakeRDMA, rank int, copyBy func(path string, r dma.Region))) {
	for rank, name := range []string{"source", "destination"} {
		t.Run(name, func(t *testing.T) {
			simulateRDMA(t, "", nil, func(t *testing.T, j *job, f *fakeRDMA) {
				other, copies := j.zeros(1-rank, pieceBytes), 0
				test(t, j, f, rank, func(path string, r dma.Region) {
					t.Helper()
					ends := [2]dma.Region{other, other}
					ends[rank] = r
					copies++
					data := testenv.Noise(uint64(copies), pieceBytes)
					j.copyBy(path, copies%3, ends[1], j.store(ends[0], data))
					j.want(ends[1], data)
				})
			})
		})
	}
}

// attachUnlockable returns an attached region of several pieces, of which the first cannot be registered.
func attachUnlockable(j *job, f *fakeRDMA, rank, pieces int) dma.Region {
	memory := make([]byte, pieces*pieceBytes)
	f.with(func() { f.unlockable = append(f.unlockable, memory[:pieceBytes]) })
	return must(Attach(j.ranks[rank], memory))
}

func TestOneRegionThatCannotBeRegisteredIsStreamedAlone(t *testing.T) {
	atEachEnd(t, func(t *testing.T, j *job, f *fakeRDMA, rank int, copyBy func(string, dma.Region)) {
		bad := attachUnlockable(j, f, rank, 1)
		for range 10 {
			copyBy("ucx", bad)
			copyBy("ucx-put", j.zeros(rank, pieceBytes))
		}
		if f.failures != 1 || f.offers[1] != 10+1 {
			t.Errorf("%d registrations failed, and the destination was asked %d times", f.failures, f.offers[1])
		}
		j.closeCleanly("not as RDMA writes", fmt.Sprintf("rank %d: the memory cannot be locked", rank))
	})
}

func TestRegistrablePartOfAnAttachmentUsesRDMA(t *testing.T) {
	atEachEnd(t, func(t *testing.T, j *job, f *fakeRDMA, rank int, copyBy func(string, dma.Region)) {
		const pieces = 12
		whole := attachUnlockable(j, f, rank, pieces)
		for i := 1; i < pieces; i++ {
			copyBy("ucx-put", span(whole, i*pieceBytes, (i+1)*pieceBytes))
		}
		if printed := j.stderr.String(); f.failures != 1 || printed != "" {
			t.Errorf("%d registrations failed, and the job printed %q", f.failures, printed)
		}
		copyBy("ucx", span(whole, 0, pieceBytes))
		copyBy("ucx-put", span(whole, pieceBytes, 2*pieceBytes))
		j.closeCleanly("not as RDMA writes")
	})
}

func TestCopiesThatShareAFailingRegistrationEachTryTheirOwn(t *testing.T) {
	simulateRDMA(t, "", nil, func(t *testing.T, j *job, f *fakeRDMA) {
		const pieces = 6
		rt, dst, src := j.ranks[0], attachUnlockable(j, f, 1, pieces), j.store(attachUnlockable(j, f, 0, pieces), testenv.Noise(1, pieces*pieceBytes))
		var (
			paths  [pieces]dma.Path
			events []Event
		)
		for i := range pieces {
			at, to := i*pieceBytes, (i+1)*pieceBytes
			events = append(events, rt.Copy(bg, span(dst, at, to), span(src, at, to), RecordPath(&paths[i])))
		}
		for _, e := range events {
			check(t, rt.Wait(bg, e))
		}
		j.want(dst, testenv.Noise(1, pieces*pieceBytes))
		if got := fmt.Sprint(paths); got != "[ucx ucx-put ucx-put ucx-put ucx-put ucx-put]" {
			t.Errorf("the paths were %s", got)
		}
		j.closeCleanly("not as RDMA writes")
	})
}

func TestRDMAResumesOnceMemoryCanBeLocked(t *testing.T) {
	atEachEnd(t, func(t *testing.T, j *job, f *fakeRDMA, rank int, copyBy func(string, dma.Region)) {
		f.with(func() { f.lockable[rank] = 0 })
		kept := j.zeros(rank, pieceBytes)
		for range 60 {
			copyBy("ucx", kept)
			time.Sleep(time.Second)
		}
		// The attempts are 1, 2, 4 and then 8 s apart.
		if f.failures != 10 {
			t.Errorf("%d registrations failed in a minute", f.failures)
		}
		f.with(func() { delete(f.lockable, rank) })
		time.Sleep(longestRefusal)
		copyBy("ucx-put", kept)
		j.closeCleanly("not as RDMA writes")
	})
}

func TestNewRegionsDoNotEachPayForALackOfLockableMemory(t *testing.T) {
	atEachEnd(t, func(t *testing.T, j *job, f *fakeRDMA, rank int, copyBy func(string, dma.Region)) {
		f.with(func() { f.lockable[rank] = 0 })
		for range 30 {
			copyBy("ucx", j.zeros(rank, pieceBytes))
		}
		if f.failures != 8 {
			t.Errorf("%d registrations failed", f.failures)
		}
		f.with(func() { delete(f.lockable, rank) })
		time.Sleep(longestRefusal)
		copyBy("ucx-put", j.zeros(rank, pieceBytes))
		j.closeCleanly("not as RDMA writes")
	})
}

func TestIdleRegistrationsMakeRoom(t *testing.T) {
	atEachEnd(t, func(_ *testing.T, j *job, f *fakeRDMA, rank int, copyBy func(string, dma.Region)) {
		f.with(func() { f.lockable[rank] = 3 * pieceBytes })
		for range 10 {
			copyBy("ucx-put", j.zeros(rank, pieceBytes))
			synctest.Wait()
		}
		// Rounded out to the granularity of registration, this range is more than can be locked.
		copyBy("ucx-put", span(j.zeros(rank, 8*pieceBytes), 1, 1+pieceBytes))
	})
}
