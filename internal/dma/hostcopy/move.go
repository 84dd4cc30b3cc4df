package hostcopy

import (
	"cmp"
	"fmt"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/layout"
	"github.com/sluice/sluice/internal/dma/mem"
)

// Attached memory belongs to the application, which may have unmapped it, protected it, or truncated the file behind
// it. Every access to it is therefore guarded, so that a fault fails only its copy. Memory from Alloc needs no guard.
//
// Only Touch and TouchCopy need the rank's lock.

// Move does n bytes of a copy, a fill or a reduction, from position at. Both ends must be pinned.
func (k *Copier) Move(s *datapath.Spec, p *datapath.Pins, at, n int64) *fault.Error {
	if !p.To.MayFault() && !p.From.MayFault() {
		k.moveUnguarded(s, p, at, n)
		return nil
	}
	address, faulted := memfd.Guard(func() { k.moveUnguarded(s, p, at, n) })
	if !faulted {
		return nil
	}
	if _, within := memfd.OffsetIn(p.From.Host, address); within {
		return k.faultError(&p.From, false, address).In("source")
	}
	return k.faultError(&p.To, true, address).In("destination")
}

func (k *Copier) moveUnguarded(s *datapath.Spec, p *datapath.Pins, at, n int64) {
	switch {
	case s.Pattern != nil:
		s.Pattern.Fill(p.To.Host, &s.Dst.Layout, at, n)
	case s.Kernel != 0:
		k.combine(s.Kernel, p.To.Host, &s.Dst.Layout, at, p.From.Host, &s.Src.Layout, at, n)
	default:
		layout.Copy(p.To.Host, &s.Dst.Layout, p.From.Host, &s.Src.Layout, at, n)
	}
}

// combine reduces at most a chunk. Reductions into host memory are atomic against each other because only the rank that
// owns the destination applies them, and only here.
func (k *Copier) combine(kernel arith.Kernel, dst []byte, to *layout.Layout, dstAt int64, src []byte, from *layout.Layout, srcAt, n int64) {
	k.reducing.Lock()
	defer k.reducing.Unlock()
	layout.Combine(dst, to, dstAt, src, from, srcAt, n, kernel.Apply)
}

// Pack fills packed with the bytes at a cursor.
func (k *Copier) Pack(packed []byte, from datapath.Cursor) *fault.Error {
	return k.Guard(from.Ref, false, func() { layout.Pack(packed, from.Ref.Host, from.Layout, from.Position) })
}

// Unpack copies packed to a cursor.
func (k *Copier) Unpack(to datapath.Cursor, packed []byte) *fault.Error {
	if !to.Ref.MayFault() {
		layout.Unpack(to.Ref.Host, to.Layout, to.Position, packed)
		return nil
	}
	return k.Guard(to.Ref, true, func() { layout.Unpack(to.Ref.Host, to.Layout, to.Position, packed) })
}

// Reduce combines at most a chunk of operands with the numbers at a cursor.
func (k *Copier) Reduce(to datapath.Cursor, kernel arith.Kernel, operands []byte) *fault.Error {
	dense := layout.Dense(int64(len(operands)))
	return k.Guard(to.Ref, true, func() { k.combine(kernel, to.Ref.Host, to.Layout, to.Position, operands, &dense, 0, dense.Run) })
}

// CopyRange copies n bytes between two cursors.
func (k *Copier) CopyRange(to, from datapath.Cursor, n int64) *fault.Error {
	return k.guardBoth(to.Ref, true, from.Ref, func() {
		layout.CopyRange(to.Ref.Host, to.Layout, to.Position, from.Ref.Host, from.Layout, from.Position, n)
	})
}

// Combine fills result with the combination of the numbers at two cursors. Nothing else may use result meanwhile. The
// first cursor may be at result itself.
func (k *Copier) Combine(result []byte, a, b datapath.Cursor, kernel arith.Kernel) *fault.Error {
	return k.guardBoth(a.Ref, false, b.Ref, func() {
		n := int64(len(result))
		first, second := a.Layout.Window(a.Position, n), b.Layout.Window(b.Position, n)
		operands := result
		if first.Dims == 0 {
			operands = a.Ref.Host[first.Offset:][:n]
		} else {
			layout.Pack(result, a.Ref.Host, &first, 0)
		}
		if second.Dims == 0 {
			kernel.Combine(result, operands, b.Ref.Host[second.Offset:][:n])
			return
		}
		dense := layout.Dense(n)
		copy(result, operands)
		layout.Combine(result, &dense, 0, b.Ref.Host, &second, 0, n, kernel.Apply)
	})
}

// guardBoth is Guard for an f that also reads the memory of a second Ref.
func (k *Copier) guardBoth(first *mem.Ref, write bool, second *mem.Ref, f func()) *fault.Error {
	if !first.MayFault() && !second.MayFault() {
		f()
		return nil
	}
	address, faulted := memfd.Guard(f)
	if !faulted {
		return nil
	}
	if _, within := memfd.OffsetIn(first.Host, address); within {
		return k.faultError(first, write, address)
	}
	return k.faultError(second, false, address)
}

// Guard calls f, which reads or writes the memory of ref, and returns an error if that faults.
func (k *Copier) Guard(ref *mem.Ref, write bool, f func()) *fault.Error {
	if !ref.MayFault() {
		f()
		return nil
	}
	address, faulted := memfd.Guard(f)
	if !faulted {
		return nil
	}
	return k.faultError(ref, write, address)
}

func (k *Copier) faultError(ref *mem.Ref, write bool, address uintptr) *fault.Error {
	offset, within := memfd.OffsetIn(ref.Host, address)
	if !within {
		panic(fmt.Sprintf("dma: a copy faulted at %#x, which lies in neither of its ends", address))
	}
	access, state := "read", "mapped"
	if write {
		access, state = "written", "mapped and writable"
	}
	return fault.New(fault.Invalid, "the memory that rank %d attached cannot be %s at byte %d; "+
		"keep it %s, and any file behind it at full length, until Detach", k.env.Rank, access, offset, state)
}

// Touch accesses every page of n bytes of attached memory, because a fault inside the GPU driver or UCX would end the
// process. The callback then runs with the lock held, and gets the error of any fault. A long range may have to be read
// from a disk, so another goroutine touches it and runs the callback later. Keep the memory pinned meanwhile.
func (k *Copier) Touch(at datapath.Cursor, n int64, write bool, then func(*fault.Error)) {
	env := k.env
	touch := func(offset, n int64) *fault.Error {
		return k.Guard(at.Ref, write, func() { layout.Touch(at.Ref.Host, at.Layout, at.Position+offset, n, write) })
	}
	if n <= ChunkBytes {
		then(touch(0, n))
		return
	}
	entered := env.SpaceUsers.Enter()
	if !entered {
		then(ops.ErrClosed)
		return
	}
	env.Ledger.Copier.Given.Add(uint64(n))
	go func() {
		defer env.SpaceUsers.Leave()
		var err *fault.Error
		for offset := int64(0); offset < n; offset += ChunkBytes {
			step := min(n-offset, ChunkBytes)
			if err == nil {
				err = touch(offset, step)
			}
			env.Ledger.Copier.Finished.Add(uint64(step))
		}
		env.Node.Lock()
		defer env.Node.FlushAndUnlock()
		then(err)
	}()
}

// TouchCopy calls Touch on n bytes of the attached end of a copy, from position at. The callback also gets an error if
// the copy has been stopped meanwhile, or the rank is closing.
func (k *Copier) TouchCopy(c *datapath.Copy, at, n int64, then func(*fault.Error)) {
	write := c.To.MayFault()
	cursor, role := c.SrcAt(at), "source"
	if write {
		cursor, role = c.DstAt(at), "destination"
	}
	c.Entry.Set(ledger.Started, ledger.OnCopier, ledger.NoPeer)
	k.Touch(cursor, n, write, func(err *fault.Error) {
		if err == nil && k.env.Closing {
			then(cmp.Or(c.Err, ops.ErrClosed))
		} else {
			then(cmp.Or(c.Err, err.In(role)))
		}
	})
}
