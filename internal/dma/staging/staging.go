// Package staging passes the bytes of a GPU through page-locked host buffers.
//
//   - staging.go allocates and page-locks the buffers.
//   - outgoing.go downloads the source of a streamed copy into the link's output buffers.
//   - incoming.go collects the bytes that peers stream to a GPU in staging buffers, and uploads those.
//   - reducer.go does on the host what the driver cannot do: reductions, and the fills that memsets cannot express.
//     work.go does its packing and arithmetic outside the lock.
package staging

import (
	"slices"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/hostcopy"
	"github.com/sluice/sluice/internal/dma/layout"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/net/link"
)

// A rank with a GPU has four staging buffers for incoming bytes, and two more for the host reducer. They are
// separate from the output buffers and wait only for a GPU, so two ranks that send to each other cannot deadlock on
// them.
const (
	incomingBuffers = 4
	bufferBytes     = 256 << 10
)

// A Stager does all the staging of one rank.
type Stager struct {
	env    *datapath.Env
	host   *hostcopy.Copier
	memory []byte

	packers []*Packer
	// open is the buffer that takes arriving bytes, until it is full or an item in it has ended. free holds the unused ones.
	open *stagingBuffer
	free []*stagingBuffer
	// paused holds the lanes whose bytes are left unread until a GPU catches up.
	paused  []*link.Lane
	reducer hostReducer
}

// New returns a Stager that has no buffers until Prepare. Call it before Node.Start.
func New(env *datapath.Env, host *hostcopy.Copier) *Stager {
	s := &Stager{env: env, host: host}
	s.reducer.work.env = env
	env.Node.AfterPoll(s.uploadUnlessFilling)
	return s
}

// Prepare allocates the buffers, and page-locks them and the link's output buffers through a GPU. Call it once, without
// the lock.
func (s *Stager) Prepare(d *device.Device, outputBuffers []byte) error {
	memory, err := memfd.Private((incomingBuffers + 2) * bufferBytes)
	if err != nil {
		return err
	}
	for _, buffers := range [][]byte{memory, outputBuffers} {
		// The watchdog reports a GPU that has failed, so that needs no warning here.
		err := d.PageLock(buffers)
		if err != nil && d.Status().Error == "" {
			s.env.GPULog.Warn("staging GPU copies through pageable memory, which is slower", "reason", err)
			break
		}
	}
	s.env.Node.Lock()
	defer s.env.Node.FlushAndUnlock()
	s.memory = memory
	buffers := slices.Collect(slices.Chunk(memory, bufferBytes))
	s.reducer.operands, s.reducer.current = buffers[incomingBuffers], buffers[incomingBuffers+1]
	for _, buffer := range buffers[:incomingBuffers] {
		st := &stagingBuffer{buffer: buffer}
		st.batch.Done = s.env.WhenDone(func(err *fault.Error) { s.uploadDone(st, err) })
		s.free = append(s.free, st)
	}
	return nil
}

// Close frees the buffers. The GPUs must have closed, and the Env's SpaceUsers must have left.
func (s *Stager) Close() {
	s.reducer.work.Done()
	if s.memory != nil {
		memfd.Unmap(s.memory)
	}
}

// addTransfers adds to batch the transfers that upload a page-locked buffer to a cursor, or download it from there.
func addTransfers(batch *device.Batch, kind device.Kind, buffer []byte, at datapath.Cursor) {
	dense := layout.Dense(int64(len(buffer)))
	onHost, onGPU := datapath.GPUCursor{Base: gpu.HostPointer(buffer), Layout: &dense}, at.ForGPU()
	dst, src := &onGPU, &onHost
	if kind == device.DeviceToHost {
		dst, src = src, dst
	}
	spare := batch.Transfers[len(batch.Transfers):]
	batch.Extend(datapath.AppendTransfers(spare, kind, dst, src, dense.Run, len(buffer)), onGPU.Base)
}
