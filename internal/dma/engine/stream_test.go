package engine

import (
	"bytes"
	"errors"
	"os"
	"reflect"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/dma/rdma"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/internal/testing/testpeer"
	"github.com/sluice/sluice/watchdog"
)

func TestStreamCompletesWithTheDestinationsCredit(t *testing.T) {
	runScript(t, []int{0}, false, func(t *testing.T, s *script) {
		peer, data := s.Peer(1), testBytes(7200)
		dst := s.scripted(1, len(data))
		peer.HoldCredit()
		c := s.copy(dst, s.ranks[0].holding(data))
		if it := peer.ExpectItem(wire.Put); !bytes.Equal(it.Head, putHead(dst, 0)) || !bytes.Equal(it.Payload, data) {
			t.Fatal("the item has the wrong head or payload")
		}
		c.ExpectBlocked()
		peer.ReleaseCredit()
		c.expectPath("sim")
	})
}

func TestCreditReturnsOnceTheBytesAreVisible(t *testing.T) {
	runScript(t, []int{0}, false, func(t *testing.T, s *script) {
		r, peer, data := s.ranks[0], s.Peer(1), testBytes(2000)
		dst := r.zeros(len(data))
		peer.Write(testpeer.Opening(wire.Put, putHead(dst, 0), len(data)).Bytes())
		peer.Send(wire.Fragment, data[:1999])
		expectAcknowledged(t, peer, 0)
		peer.Send(wire.Fragment, data[1999:])
		expectAcknowledged(t, peer, 1)
		r.expectContents(dst, data)
	})
}

func TestReductionJoinsAnElementThatStraddlesFragments(t *testing.T) {
	runScript(t, []int{0}, false, func(t *testing.T, s *script) {
		r, peer := s.ranks[0], s.Peer(1)
		sum, err := arith.KernelFor(arith.Sum, arith.ElementOf(reflect.TypeFor[uint16]()))
		testenv.Check(t, err)
		dst := r.holding([]byte{0xff, 0, 0xff, 1})
		peer.Write(testpeer.Opening(wire.Put, wire.Body(putHead(dst, 0)).Uint8(uint8(sum)).Uint64(0), 4).Bytes())
		peer.Send(wire.Fragment, []byte{1, 0, 2})
		r.expectContents(dst, []byte{0, 1, 0xff, 1})
		peer.Send(wire.Fragment, []byte{3})
		r.expectContents(dst, []byte{0, 1, 1, 5})
	})
}

// Lanes pack their pieces in any order, and a buffer may end within an element.
func TestFaultInOnePieceOfAReductionSplitsNoElementOfAnother(t *testing.T) {
	runScript(t, []int{0}, false, func(t *testing.T, s *script) {
		r, page := s.ranks[0], os.Getpagesize()
		memory, err := unix.Mmap(-1, 0, 2*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
		testenv.Check(t, err)
		copy(memory, testBytes(len(memory)))
		src, err := r.Attach(memory, byteElement, []int{len(memory)})
		testenv.Check(t, err)
		defer func() { testenv.Check(t, errors.Join(r.Detach(t.Context(), &src), unix.Munmap(memory))) }()
		c := &activeCopy{engine: r.Engine}
		c.SetEnds(s.scripted(1, len(memory)), &src)
		c.Kernel, err = arith.KernelFor(arith.Sum, arith.ElementOf(reflect.TypeFor[uint64]()))
		testenv.Check(t, err)

		r.Node.Lock()
		defer r.Node.FlushAndUnlock()
		if err := r.CheckAndPin(&c.From, &c.Src); err != nil {
			t.Fatal(err)
		}
		defer c.From.Release()
		out := &stream{copy: c}
		out.Peer, out.Item.MayFault = r.Node.Peer(1), true
		packed := bytes.Repeat([]byte{0xff}, len(memory))
		out.Pack(packed[page:page+3], int64(page))
		testenv.Check(t, unix.Mprotect(memory[:page], unix.PROT_NONE))
		out.Pack(packed[:11], 0)
		// An element that has begun as padding must end so, even if the memory is back.
		testenv.Check(t, unix.Mprotect(memory[:page], unix.PROT_READ))
		out.Pack(packed[11:16], 11)
		out.Pack(packed[page+3:page+8], int64(page+3))
		if first, second := packed[:16], packed[page:][:8]; !out.Item.Withdrawn() || bytes.Count(first, []byte{0}) != 16 || !bytes.Equal(second, memory[page:][:8]) {
			t.Errorf("the piece that faulted has %x, and the other has %x in place of %x", first, second, memory[page:][:8])
		}
	})
}

func TestPutIntoAFreedRegionIsRejected(t *testing.T) {
	for name, bytesBeforeFree := range map[string]int{"before it starts": 0, "halfway": 1000} {
		t.Run(name, func(t *testing.T) {
			runScript(t, []int{0}, false, func(t *testing.T, s *script) {
				r, peer, data := s.ranks[0], s.Peer(1), testBytes(2000)
				dst := r.zeros(len(data))
				opening := testpeer.Opening(wire.Put, putHead(dst, 0), len(data)).Bytes()
				if bytesBeforeFree > 0 {
					peer.Write(opening)
					peer.Send(wire.Fragment, data[:bytesBeforeFree])
				}
				testenv.Check(t, r.Free(dst))
				successor := r.zeros(len(data))
				if bytesBeforeFree == 0 {
					peer.Write(opening)
				}
				peer.Send(wire.Fragment, data[bytesBeforeFree:])

				expectError(t, expectFailure(peer, wire.Reject), "destination: rank 0 has freed the region")
				expectAcknowledged(t, peer, 1)
				r.expectContents(successor, make([]byte, len(data)))
			})
		})
	}
}

func TestDetachDoesNotWaitForASlowSender(t *testing.T) {
	runScript(t, []int{0}, false, func(t *testing.T, s *script) {
		r, peer, data := s.ranks[0], s.Peer(1), testBytes(2000)
		memory := make([]byte, len(data))
		dst, err := r.Attach(memory, byteElement, []int{len(memory)})
		testenv.Check(t, err)
		peer.Write(testpeer.Opening(wire.Put, putHead(&dst, 0), len(data)).Bytes())
		peer.Send(wire.Fragment, data[:1000])

		testenv.Check(t, s.Go(func() error { return r.Detach(t.Context(), &dst) }).Result())
		expectError(t, expectFailure(peer, wire.Reject), "detached")
		peer.Send(wire.Fragment, data[1000:])
		if !bytes.Equal(memory, append(data[:1000], make([]byte, 1000)...)) {
			t.Error("the memory does not hold just the bytes that came before Detach")
		}
	})
}

func TestReserveIsRefusedWithoutRDMA(t *testing.T) {
	runScript(t, []int{0}, false, func(t *testing.T, s *script) {
		peer := s.Peer(1)
		peer.SendItem(wire.Reserve, putHead(s.ranks[0].zeros(rdma.MinBytes), 0), nil)
		if err, _ := errors.AsType[*fault.Error](expectFailure(peer, wire.Reject)); err == nil || err.Code != fault.NeverShared {
			t.Errorf("got %v, want a lasting refusal", err)
		}
		expectAcknowledged(t, peer, 1)
	})
}

func TestCopyOnALostLinkIsSafeOnlyOnceThePeerConfirms(t *testing.T) {
	runScript(t, []int{0}, false, func(t *testing.T, s *script) {
		r, peer := s.ranks[0], s.Peer(1)
		peer.HoldCredit()
		c := s.copy(s.scripted(1, 64), r.zeros(64))
		peer.ExpectItem(wire.Put)
		peer.Close()
		c.ExpectBlocked() // Only a verdict fails it.

		r.Core.ApplyVerdict(&watchdog.Report{Cause: watchdog.LinkFailed, Culprits: []int{0, 1}}, false)
		failure, failed := errors.AsType[*event.Failure](c.Result())
		if !failed || failure.Err.Code != fault.Verdict {
			t.Fatalf("got %v, want the verdict", c.Result())
		}
		// The bytes may still lie in the peer's socket.
		safe := s.wait(failure.Safe)
		safe.ExpectBlocked()
		r.Core.ReceiveConfirmations(1, ledger.Confirmations{0: ledger.Drained})
		testenv.Check(t, safe.Result())
		if got := r.Ledger.Confirmations()[1]; got&copyConfirmations != copyConfirmations {
			t.Errorf("this rank has confirmed only %b", got)
		}
	})
}

func TestSeriesEndsAfterItsLastPieceWithTheFirstError(t *testing.T) {
	runScript(t, []int{0}, false, func(t *testing.T, s *script) {
		r, peer, data := s.ranks[0], s.Peer(1), testBytes(100)
		peer.HoldCredit()
		blocks := []dma.Block{{Dst: 0, Src: 50, Count: 10}, {Dst: 10, Src: 60, Count: 5}, {Dst: 90, Src: 0, Count: 10}}
		transfer, err := r.PlanBlocks(s.scripted(1, 100), r.holding(data), blocks)
		if err != nil {
			t.Fatal(err)
		}
		wait := s.wait(r.Start(t.Context(), transfer, nil, Tag{}))
		// The first two blocks are joined.
		for _, want := range [][]byte{data[50:65], data[:10]} {
			if it := peer.ExpectItem(wire.Put); !bytes.Equal(it.Payload, want) {
				t.Fatalf("a piece has %v, want %v", it.Payload, want)
			}
		}
		peer.Send(wire.Reject, wire.AppendError(wire.Body(nil).Uint64(0), mem.Freed(1)))
		peer.SendCredit(wire.Data, 1)
		wait.ExpectBlocked()
		peer.SendCredit(wire.Data, 2)
		expectError(t, wait.Result(), "rank 1 has freed the region")
	})
}

func TestStagedCopyCompletesOnceItsBytesAreOnTheGPU(t *testing.T) {
	runScript(t, []int{0, 1}, true, func(t *testing.T, s *script) {
		// The copies are larger than the pool and than the staging buffers, so both are reused.
		first, second, data := s.ranks[0], s.ranks[1], testBytes(3<<20)
		onFirst, onSecond := first.zerosIn(first.GPUMemories()[0], len(data)), second.zerosIn(second.GPUMemories()[0], len(data))
		// The stand-in's threads are outside the bubble, so settling does not wait for them.
		finish := func(c *submitted, path string) {
			t.Helper()
			testenv.Check(t, first.Core.WaitFor(t.Context(), c.id))
			c.expectPath(path)
		}

		small := *onSecond
		small.Shape[0] = 100
		second.driver.Pause()
		c := s.copy(&small, first.holding(data[:100]))
		c.ExpectBlocked()
		if arrived, acknowledged := s.Relay(0, 1).Delivered(wire.Fragment), s.Relay(1, 0).Delivered(wire.Credit); arrived != 1 || acknowledged != 0 {
			t.Errorf("while the GPU was paused, %d fragments arrived and %d credits returned", arrived, acknowledged)
		}
		second.driver.Resume()
		finish(c, "staged-sim")

		back := first.zeros(len(data))
		finish(s.copy(onFirst, first.holding(data)), "host-gpu")
		finish(s.copy(onSecond, onFirst), "staged-sim")
		finish(s.copy(back, onSecond), "staged-sim")
		first.expectContents(back, data)
	})
}
