package hostcopy

import (
	"cmp"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/layout"
)

// Touch accesses every page of n bytes of attached memory, because a fault inside the GPU driver or UCX would end the
// process. It calls then with the lock, and with the error of a fault if there was one. A long range may have to be
// read from a disk, so another goroutine touches it and calls then later. The memory must stay pinned until then.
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

// TouchCopy is Touch for n bytes of the attached end of a copy, from position at. It also passes an error to then if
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
