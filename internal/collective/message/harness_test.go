package message

import (
	"context"
	"encoding/binary"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/engine"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/internal/testing/testpeer"
)

var bg = context.Background()

// testInFlight is the -ll:inflight of a test engine.
const testInFlight = 4096

// newTestEngine returns the engine of a real rank, with a window of the given size.
func newTestEngine(t *testing.T, job *testpeer.Job, number int, window int64) *Engine {
	rank, log := job.Rank(number), slog.New(slog.DiscardHandler)
	space := testenv.Must(mem.NewSpace(-1, mem.Kernel()))
	space.Join(number, job.Incarnations, func(int) (memfd.Address, bool) { return memfd.Address{}, false }, func(int, error) {})
	core := ops.NewCore(rank.Node, rank.Ledger, job.Incarnations, testInFlight)
	copies := engine.NewEngine(core, engine.Config{
		Space: space, Pool: rank.Pool, DMALog: log, PlanLog: log, GPULog: log, Copiers: 1, MayShareMemory: func(int, int) bool { return false },
	})
	t.Cleanup(func() {
		core.Halt()
		copies.Stop()
		rank.Close()
		space.Close()
	})
	e := NewEngine(core, copies)
	e.window = window
	return e
}

// sendNumber sends a value of some size, at least 8 B, that starts with a number.
func (e *Engine) sendNumber(to, tag, number, size int, after ...event.ID) event.ID {
	value := make([]byte, size)
	binary.LittleEndian.PutUint64(value, uint64(number))
	return e.SendValue(bg, &Call{Peer: to, Tag: tag}, "number", value, after)
}

func (e *Engine) receiveNumber(from, tag int, number *int, status *Status, after ...event.ID) event.ID {
	return e.ReceiveValue(bg, &Call{Peer: from, Tag: tag, Status: status}, "number", func(value []byte) error {
		if len(value) < 8 {
			return errors.New("too short")
		}
		*number = int(binary.LittleEndian.Uint64(value))
		return nil
	}, after)
}

// result returns the result of an event, which is context.DeadlineExceeded if it has not fired.
func (e *Engine) result(id event.ID) error {
	ctx, cancel := context.WithDeadline(bg, time.Now())
	defer cancel()
	return e.core.WaitFor(ctx, id)
}
