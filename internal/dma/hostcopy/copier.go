// Package hostcopy copies, fills and reduces host memory that this rank can address.
//
//   - move.go does so on the calling goroutine. It turns a fault in attached memory into an error, and finds such
//     faults before a GPU or a NIC is given the memory.
//   - copier.go shares large copies among the copier threads and the goroutines that wait for events.
package hostcopy

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/dma/datapath"
)

const (
	// ChunkBytes is the most that a goroutine copies in one step. A memmove cannot be preempted, so a longer one would
	// hold up the garbage collector and the watchdog.
	ChunkBytes    = 256 << 10
	minChunkBytes = 32 << 10
	// spinTime is how long a copier thread spins for the next copy before it sleeps. Sleeping and waking take about
	// that long, and waking a thread costs the submitter as much as copying a chunk.
	spinTime = 20 * time.Microsecond
)

// A Copier does the host copies of one rank.
type Copier struct {
	env *datapath.Env
	// reducing is held during each step of a reduction. It may be taken while holding the rank's lock.
	reducing sync.Mutex

	// mu guards the fields up to done, and left and err of every job. It may be taken while holding the rank's lock.
	mu sync.Mutex
	// queue holds the jobs that have chunks left to give out.
	queue fifo.Queue[*job]
	// The first job's positions from front up to back are still to be given out, in chunks of step, a power of two.
	front, back, step int64
	// done holds the jobs that have been copied. For each, announce makes finishOne run under the rank's lock.
	done     fifo.Queue[*job]
	announce func(error)
	// queued is set while queue is not empty.
	queued atomic.Bool

	// wake has room for one value for each thread. Stop closes it.
	wake                chan struct{}
	threads, unfinished sync.WaitGroup
	spare               fifo.FreeList[job] // guarded by the rank's lock
}

// A job is a copy that the threads share.
type job struct {
	copier *Copier
	copy   *datapath.Copy
	// left counts the bytes that have not been copied or skipped. Once err is set, the threads skip the rest.
	left int64
	err  *fault.Error
}

// New returns a Copier, and starts its threads. Call it before Node.Start.
func New(env *datapath.Env, threads int) *Copier {
	k := &Copier{env: env, wake: make(chan struct{}, threads)}
	k.announce = env.Node.QueueUnderLock(k.finishOne)
	env.Node.SetAssist(func() bool { return k.work(false) })
	spin := min(env.Node.Spin(), spinTime)
	for range threads {
		k.threads.Go(func() {
			for range k.wake {
				for busy := true; busy; {
					busy = k.work(true) || k.spinForJob(spin)
				}
			}
		})
	}
	return k
}

// spinForJob reports whether a job was queued within the timeout.
func (k *Copier) spinForJob(timeout time.Duration) bool {
	if timeout == 0 {
		return false
	}
	runtime.Gosched()
	for began := time.Now(); !k.queued.Load(); {
		if time.Since(began) > timeout {
			return false
		}
	}
	return true
}

// Stop waits for the unfinished copies, and ends the threads. Call it without the lock, once no more copies can start.
func (k *Copier) Stop() {
	k.unfinished.Wait()
	close(k.wake)
	k.threads.Wait()
}

// Start queues a copy for the threads. The copy must not be empty.
func (k *Copier) Start(c *datapath.Copy) {
	j := k.spare.Get()
	*j = job{copier: k, copy: c, left: c.Bytes}
	c.Stopper = j
	c.Entry.Set(ledger.Started, ledger.OnCopier, ledger.NoPeer)
	k.env.Ledger.Copier.Given.Add(uint64(c.Bytes))
	k.unfinished.Add(1)
	k.mu.Lock()
	k.queue.Push(j)
	if k.queue.Len() == 1 {
		k.beginFirstJob()
	}
	k.mu.Unlock()
	for range min(int64(cap(k.wake)), (c.Bytes-1)/ChunkBytes+1) {
		select {
		case k.wake <- struct{}{}:
		default:
		}
	}
}

// Stop makes the threads skip the rest of the job.
func (j *job) Stop(err *fault.Error) {
	j.copier.mu.Lock()
	defer j.copier.mu.Unlock()
	j.err = err
}

// beginFirstJob prepares to give out the chunks of the first job in the queue, if there is one.
func (k *Copier) beginFirstJob() {
	k.queued.Store(k.queue.Len() > 0)
	if k.queue.Len() == 0 {
		return
	}
	c := k.queue.At(0).copy
	k.front, k.back, k.step = 0, c.Bytes, ChunkBytes
	// The threads finish together only if each gets several chunks.
	for k.step > minChunkBytes && 4*k.step > c.Bytes {
		k.step /= 2
	}
}

// take gives out a chunk of the first job, or all that is left of it if it has failed.
func (k *Copier) take(fromBack bool) (j *job, at, n int64) {
	j, at, n = k.queue.At(0), k.front, k.back-k.front
	switch {
	case j.err != nil || n <= k.step:
		k.queue.Pop()
		k.beginFirstJob()
	case fromBack:
		at = (k.back - 1) &^ (k.step - 1)
		n = k.back - at
		k.back = at
	default:
		n = k.step
		k.front += n
	}
	return j, at, n
}

// work copies up to ChunkBytes without the rank's lock, and reports whether it found work. Waiting goroutines start at
// the front of a copy and the threads at its back, so that a repeated copy finds each part in the same core's cache.
func (k *Copier) work(fromBack bool) bool {
	if !k.queued.Load() {
		return false
	}
	moved, jobDone := int64(0), false
	k.mu.Lock()
	for moved < ChunkBytes && k.queue.Len() > 0 && !jobDone {
		j, at, n := k.take(fromBack)
		skip := j.err != nil
		k.mu.Unlock()
		if !skip {
			if err := k.Move(&j.copy.Spec, &j.copy.Pins, at, n); err != nil {
				j.Stop(err)
			}
		}
		moved += n
		k.mu.Lock()
		j.left -= n
		if j.left == 0 {
			k.done.Push(j)
			jobDone = true
		}
	}
	k.mu.Unlock()
	k.env.Ledger.Copier.Finished.Add(uint64(moved))
	if jobDone {
		k.announce(nil)
	}
	return moved > 0
}

// finishOne ends the oldest job that is done.
func (k *Copier) finishOne(error) {
	k.mu.Lock()
	j := k.done.Pop()
	k.mu.Unlock()
	j.copy.Owner.Finish(j.err)
	k.spare.Put(j)
	k.unfinished.Done()
}
