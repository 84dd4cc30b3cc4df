package runtime

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// inlineBytes is a size that travels with its envelope, and fetchedBytes one that the receiver fetches.
const inlineBytes, fetchedBytes = 100, 40_000

// wait returns the results of some events of any ranks, each of which its owner waits for.
func (j *job) wait(events ...Event) error {
	var errs []error
	for _, e := range events {
		errs = append(errs, j.ranks[e.id.Rank].Wait(bg, e))
	}
	return errors.Join(errs...)
}

// wantBothFail checks that each end of a message fails in the same way.
func (j *job) wantBothFail(send, receive Event, kind error, phrases ...string) {
	j.t.Helper()
	wantError(j.t, j.wait(send), kind, phrases...)
	wantError(j.t, j.wait(receive), kind, phrases...)
}

// receiveInt receives an int, and checks it.
func (j *job) receiveInt(rank, from, tag, want int) {
	j.t.Helper()
	var got int
	check(j.t, j.wait(ReceiveValue(bg, j.ranks[rank], from, tag, &got)))
	if got != want {
		j.t.Errorf("rank %d received %d, want %d", rank, got, want)
	}
}

func TestMessagesOfEverySizeInEveryMemory(t *testing.T) {
	onEachNetwork(t, "", func(t *testing.T, j *job, placements []placement) {
		for _, p := range placements {
			if p.requester != 0 {
				continue
			}
			from, to := j.ranks[p.src.rank], j.ranks[p.dst.rank]
			for i, n := range []int{0, 1, 3840, 3841, p.asyncBytes()} {
				// The receive is longer than the message, and every other one is posted first.
				dst, src := regionAt[byte](j, p.dst, n+3), j.store(regionAt[byte](j, p.src, n), testenv.Noise(1, n))
				var m Message
				var send Event
				if i%2 == 0 {
					send = from.Send(bg, to.Rank(), n, src)
				}
				receive := to.Receive(bg, AnySource, AnyTag, dst, RecordMessage(&m))
				if i%2 == 1 {
					send = from.Send(bg, to.Rank(), n, src)
				}
				check(t, j.wait(receive, send))
				j.want(dst, append(testenv.Noise(1, n), 0, 0, 0))
				if m != (Message{Source: from.Rank(), Tag: n, Length: n, Bytes: int64(n)}) {
					t.Errorf("%v: a message of %d B was recorded as %+v", p, n, m)
				}
			}
		}
	})
}

func TestLargeMessagesTakeThePathsOfCopies(t *testing.T) {
	pathOf := func(j *job, dst, src dma.Region) string {
		var sent, received dma.Path
		check(j.t, j.wait(j.ranks[0].Send(bg, 1, 0, src, RecordPath(&sent)), j.ranks[1].Receive(bg, 0, 0, dst, RecordPath(&received))))
		if sent != received {
			j.t.Errorf("the send took %v and its receive %v", sent, received)
		}
		return sent.String()
	}
	j, gpus := gpuJobOf(t, spec{ranks: 2})
	got := []string{pathOf(j, j.zeros(1, inlineBytes), j.zeros(0, inlineBytes)), pathOf(j, j.zeros(1, 1<<20), j.zeros(0, 1<<20)), pathOf(j, j.onGPU(1, 1<<20), j.onGPU(0, 1<<20))}
	j.closeGPUJob(gpus)
	simulateRDMA(t, "", nil, func(_ *testing.T, j *job, _ *fakeRDMA) {
		got = append(got, pathOf(j, j.zeros(1, 1<<20), j.zeros(0, 1<<20)))
	})
	if want := []string{"shm", "mapped", "gpu-ipc", "ucx-put"}; !slices.Equal(got, want) {
		t.Errorf("the messages took %v, want %v", got, want)
	}
}

func TestMessagesFillViewsInRowMajorOrder(t *testing.T) {
	onEveryNetwork(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		for _, side := range []int{5, 70} {
			src := newModel(j, location{0, allocated}, scrambled[int32](1), side, side).transposed(1, 0)
			dst := newModel(j, location{1, allocated}, scrambled[int32](2), side+2, side+3).sub([]int{1, 1}, []int{side + 2, side + 2})
			check(t, j.wait(j.ranks[0].Send(bg, 1, 0, src.Region), j.ranks[1].Receive(bg, 0, 0, dst.Region)))
			// The message ends in the middle of a row of the destination.
			to := dst.places()
			for i, from := range src.places() {
				dst.cells[to[i]] = src.cells[from]
			}
			dst.verify(j)
		}
	})
}

func TestValuesOfAnySize(t *testing.T) {
	type record struct {
		name    string
		weights []float32
		where   dma.Region
	}
	onEveryNetwork(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		for to := range 2 {
			for _, n := range []int{0, 100, 300_000} {
				sent := record{"layer", make([]float32, n), j.zeros(0, 1)}
				for i := range sent.weights {
					sent.weights[i] = float32(i)
				}
				want := slices.Clone(sent.weights)
				send := SendValue(bg, j.ranks[0], to, 1, sent)
				clear(sent.weights)
				var got record
				check(t, j.wait(ReceiveValue(bg, j.ranks[to], 0, 1, &got), send))
				if got.name != "layer" || got.where != sent.where || !slices.Equal(got.weights, want) {
					t.Errorf("a value with %d weights arrived changed at rank %d", n, to)
				}
			}
			check(t, j.wait(SendValue(bg, j.ranks[0], to, 1, none{}), ReceiveValue(bg, j.ranks[to], 0, 1, new(none))))
		}
	})
}

func TestMessageThatDoesNotFitFailsBothEnds(t *testing.T) {
	simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		a, b := j.ranks[0], j.ranks[1]
		for _, n := range []int{inlineBytes, fetchedBytes} {
			var m Message
			dst := j.zeros(1, n-1)
			j.wantBothFail(a.Send(bg, 1, 4, j.filled(0, 1, n)), b.Receive(bg, 0, 4, dst, RecordMessage(&m)), ErrMismatch,
				fmt.Sprintf("rank 0 sent %d x 1 B", n), "with tag 4", fmt.Sprintf("is for %d x 1 B", n-1), "at least as long")
			j.want(dst, make([]byte, n-1))
			if m.Length != n {
				t.Errorf("recorded %+v for a message of %d B", m, n)
			}
		}
		floats, ints, value := regionAt[float32](j, location{0, allocated}, 2), regionAt[int32](j, location{1, allocated}, 2), int32(7)
		j.wantBothFail(a.Send(bg, 1, 0, floats), b.Receive(bg, 0, 0, ints), ErrMismatch, "float32 values", "int32 values")
		j.wantBothFail(SendValue(bg, a, 1, 0, float32(1)), ReceiveValue(bg, b, 0, 0, &value), ErrMismatch, "type float32", "type int32")
		j.wantBothFail(SendValue(bg, a, 1, 0, int32(1)), b.Receive(bg, 0, 0, ints), ErrMismatch, "SendValue with ReceiveValue")
		j.wantBothFail(a.Send(bg, 1, 0, floats), ReceiveValue(bg, b, 0, 0, &value), ErrMismatch, "SendValue with ReceiveValue")
		if value != 7 {
			t.Errorf("the value became %d", value)
		}
	})
}

func TestBadMessageCallsAreRefusedAndTakeNoPlace(t *testing.T) {
	simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		rt, own := j.ranks[0], j.zeros(0, 8)
		for phrase, e := range map[string]Event{
			"cannot send to rank 2":       rt.Send(bg, 2, 0, own),
			"cannot send to any source":   rt.Send(bg, AnySource, 0, own),
			"cannot send with any tag":    rt.Send(bg, 1, AnyTag, own),
			"cannot receive from rank -1": rt.Receive(bg, -1, 0, own),
			"cannot receive tag -1":       rt.Receive(bg, 1, -1, own),
			"only its own regions":        rt.Send(bg, 1, 0, j.zeros(1, 8)),
			"cannot hold a *int":          SendValue(bg, rt, 1, 0, new(int)),
			"the pointer is nil":          ReceiveValue[int](bg, rt, 1, 0, nil),
		} {
			wantError(t, rt.Wait(bg, e), ErrInvalid, phrase)
		}
		wantError(t, rt.Wait(bg, rt.Receive(bg, 1, 0, dma.Region{})), ErrHandle)
		ended, cancel := context.WithCancel(bg)
		cancel()
		wantError(t, rt.Wait(bg, SendValue(ended, rt, 1, 0, 1)), ErrNotSubmitted, "send to rank 1 with tag 0")
		j.wantBothFail(rt.Send(bg, 0, 0, span(own, 0, 4)), rt.Receive(bg, 0, 0, span(own, 2, 8)), ErrInvalid, "overlap")
		SendValue(bg, rt, 1, 0, 2)
		j.receiveInt(1, AnySource, AnyTag, 2)
	})
}

func TestFreedRegionFailsBothEndsOfAMessage(t *testing.T) {
	simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		for _, n := range []int{inlineBytes, fetchedBytes} {
			for rank, role := range []string{"source", "destination"} {
				ends := []dma.Region{j.zeros(0, n), j.zeros(1, n)}
				check(t, j.ranks[rank].Free(ends[rank]))
				j.wantBothFail(j.ranks[0].Send(bg, 1, 0, ends[0]), j.ranks[1].Receive(bg, 0, 0, ends[1]), ErrHandle, role, "freed")
			}
		}
	})
}

func TestAfterDelaysTheDataButNotTheMatch(t *testing.T) {
	simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		a, b := j.ranks[0], j.ranks[1]
		for _, n := range []int{inlineBytes, fetchedBytes} {
			written, free := a.NewUserEvent("written"), b.NewUserEvent("free")
			src, first, second := j.zeros(0, n), j.zeros(1, n), j.zeros(1, n)
			late := []Event{a.Send(bg, 1, 0, src, After(written.Event())), b.Receive(bg, 0, 0, first, After(free.Event()))}
			check(t, j.wait(a.Send(bg, 1, 0, j.filled(0, 2, n)), b.Receive(bg, 0, 0, second)))
			j.want(second, testenv.Noise(2, n))

			j.store(src, testenv.Noise(1, n))
			a.Trigger(bg, written)
			if !pending(a, late[0], time.Second) {
				t.Error("the send ended before its receive could start")
			}
			j.want(first, make([]byte, n))
			b.Trigger(bg, free)
			check(t, j.wait(late...))
			j.want(first, testenv.Noise(1, n))
		}
	})
}

func TestFailedPreconditionKeepsItsPlaceInTheMatching(t *testing.T) {
	simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		a, b := j.ranks[0], j.ranks[1]
		broken := func(rt *Runtime) OpOption {
			return After(spawnFunc(bg, rt, rt.Rank(), func(context.Context, *Runtime) error { return errors.New("no input") }))
		}
		// Each end reports its own failure without waiting for the other.
		wantError(t, j.wait(SendValue(bg, a, 1, 0, 1, broken(a))), ErrTask, "no input")
		SendValue(bg, a, 1, 0, 2)
		wantError(t, j.wait(ReceiveValue(bg, b, 0, 0, new(int))), ErrTask, "the matching send 0:", "no input")
		j.receiveInt(1, 0, 0, 2)

		wantError(t, j.wait(ReceiveValue(bg, b, 0, 0, new(int), broken(b))), ErrTask, "no input")
		wantError(t, j.wait(SendValue(bg, a, 1, 0, 3)), ErrTask, "the matching receive 1:", "no input")
		SendValue(bg, a, 1, 0, 4)
		j.receiveInt(1, 0, 0, 4)

		// Close must not wait for the places that nothing takes.
		wantError(t, j.wait(SendValue(bg, a, 1, 1, 5, broken(a)), ReceiveValue(bg, b, 0, 2, new(int), broken(b))), ErrTask)
	})
}

func TestCancelOfAMessage(t *testing.T) {
	simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		a, b := j.ranks[0], j.ranks[1]
		never := func(rt *Runtime) OpOption { return After(rt.NewUserEvent("never").Event()) }
		for _, e := range []Event{
			SendValue(bg, a, 1, 0, 1), SendValue(bg, a, 1, 0, 2, never(a)), ReceiveValue(bg, b, 0, 1, new(int)), ReceiveValue(bg, b, 0, 1, new(int), never(b)),
		} {
			check(t, a.Wait(bg, a.Cancel(e)))
			wantError(t, j.wait(e), ErrCanceled)
		}
		SendValue(bg, a, 1, 0, 3)
		SendValue(bg, a, 1, 1, 4)
		j.receiveInt(1, 0, 0, 3)
		j.receiveInt(1, 0, 1, 4)

		// A send that is canceled too late says that it was delivered.
		var got int
		receive := ReceiveValue(bg, b, 0, 0, &got)
		j.hold(1, true)
		send := SendValue(bg, a, 1, 0, 5)
		a.Cancel(send)
		j.hold(1, false)
		if err := j.wait(send, receive); err != nil || got != 5 {
			t.Errorf("got %d, %v", got, err)
		}

		// Once the two ends are matched, canceling either fails both.
		for end := range 2 {
			gate := a.NewUserEvent("gate")
			ends := []Event{SendValue(bg, a, 1, 0, 6, After(gate.Event())), ReceiveValue(bg, b, 0, 0, &got)}
			time.Sleep(time.Second)
			j.ranks[end].Cancel(ends[end])
			a.Trigger(bg, gate)
			j.wantBothFail(ends[0], ends[1], ErrCanceled)
		}

		// So does canceling a receive that has asked for the data.
		sends := []Event{a.Send(bg, 1, 0, j.zeros(0, 1<<20)), SendValue(bg, a, 1, 0, make([]byte, 1<<20))}
		time.Sleep(time.Second)
		j.hold(0, true)
		receives := []Event{b.Receive(bg, 0, 0, j.zeros(1, 1<<20)), ReceiveValue(bg, b, 0, 0, new([]byte))}
		check(t, b.Wait(bg, b.Cancel(receives...)))
		j.hold(0, false)
		for i := range sends {
			j.wantBothFail(sends[i], receives[i], ErrCanceled)
		}
	})
}

// The receiver has the envelope of a send that waits for a precondition. If the send's event fired before the receiver
// had dropped it, a receive that followed the cancellation could still be matched with it, and fail.
func TestCanceledSendHasLeftTheMatchingWhenItsEventFires(t *testing.T) {
	simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		rt := j.ranks[0]
		for to := range 2 {
			for i := range 20 {
				send := SendValue(bg, rt, to, 0, -1, After(rt.NewUserEvent("never").Event()))
				synctest.Wait()
				rt.Cancel(send)
				wantError(t, rt.Wait(bg, send), ErrCanceled)
				SendValue(bg, rt, to, 0, i)
				j.receiveInt(to, 0, 0, i)
			}
		}
	})
}

func TestTasksSendAndReceive(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-ll:cpu 1 -ll:inflight 16"}, func(t *testing.T, j *job) {
		const tasks = 8
		rt := j.ranks[0]
		var events []Event
		for tag := range tasks {
			events = append(events, spawnFunc(bg, rt, 1, func(ctx context.Context, rt *Runtime) error {
				var n int
				if err := rt.Wait(ctx, ReceiveValue(ctx, rt, 0, tag, &n)); err != nil {
					return err
				}
				return rt.Wait(ctx, SendValue(ctx, rt, 0, tag, n*n))
			}))
		}
		for tag := tasks - 1; tag >= 0; tag-- {
			check(t, rt.Wait(bg, SendValue(bg, rt, 1, tag, tag)))
			j.receiveInt(0, 1, tag, tag*tag)
		}
		check(t, rt.Wait(bg, events...))
	})
}

func TestReceivesPostedAheadDoNotBlock(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-ll:inflight 16"}, func(_ *testing.T, j *job) {
		j.all(func(rt *Runtime) error {
			got, other := make([]int, 200), 1-rt.Rank()
			var events []Event
			for i := range got {
				events = append(events, ReceiveValue(bg, rt, other, 0, &got[i]))
			}
			for i := range got {
				events = append(events, SendValue(bg, rt, other, 0, i))
			}
			err := rt.Wait(bg, events...)
			if err == nil && (!slices.IsSorted(got) || got[199] != 199) {
				return fmt.Errorf("received %v", got)
			}
			return err
		})
	})
}

func TestFastSenderBlocksAndTheReceiverStaysSmall(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-ll:inflight 8192", simBytes: 1 << 20}, func(t *testing.T, j *job) {
		a, b := j.ranks[0], j.ranks[1]
		src, dst := j.filled(0, 1, 3000), j.zeros(1, 3000)
		before := liveBytes()
		ctx, cancel := context.WithTimeout(bg, 10*time.Second)
		defer cancel()
		var sends []Event
		for ctx.Err() == nil {
			sends = append(sends, a.Send(ctx, 1, 0, src))
		}
		last := len(sends) - 1
		wantError(t, a.Wait(bg, sends[last]), ErrNotSubmitted, "-ll:inflight")
		// The messages have 18 MB in all.
		if grown := int64(liveBytes() - before); last < 6000 || grown > 12<<20 {
			t.Errorf("%d sends took %d B at both ends", last, grown)
		}
		for range last {
			check(t, b.Wait(bg, b.Receive(bg, 0, 0, dst)))
		}
		check(t, a.Wait(bg, sends[:last]...))
	})
}

func TestLaterTagsPassMessagesThatHaveTakenAllTheCredit(t *testing.T) {
	simulate(t, spec{ranks: 2, simBytes: 1 << 20}, func(t *testing.T, j *job) {
		const bulk, tags = 5000, 200
		a, b := j.ranks[0], j.ranks[1]
		var early int
		postedFirst := ReceiveValue(bg, b, AnySource, tags+1, &early)
		for i := range bulk {
			SendValue(bg, a, 1, 0, i)
		}
		for tag := 1; tag <= tags+1; tag++ {
			SendValue(bg, a, 1, tag, tag)
			SendValue(bg, a, 1, tag, -tag)
		}
		if err := j.wait(postedFirst); err != nil || early != tags+1 {
			t.Fatalf("got %d, %v", early, err)
		}
		for tag := tags; tag > 0; tag-- {
			j.receiveInt(1, 0, tag, tag)
			j.receiveInt(1, AnySource, tag, -tag)
		}
		for i := range bulk {
			j.receiveInt(1, 0, AnyTag, i)
		}
		j.receiveInt(1, 0, AnyTag, -tags-1)
		if stalls := a.core.Ledger.CreditStalls.Load(); stalls < 2*tags {
			t.Errorf("only %d sends lacked credit", stalls)
		}
	})
}

func TestCloseReportsWhatWasNeverMatched(t *testing.T) {
	simulate(t, spec{ranks: 3}, func(t *testing.T, j *job) {
		j.ranks[0].Send(bg, 1, 7, j.zeros(0, 8))
		j.ranks[1].Receive(bg, 0, 8, j.zeros(1, 8))
		j.ranks[2].Receive(bg, AnySource, 1, j.zeros(2, 8))
		j.ranks[2].Receive(bg, 0, 1, j.zeros(2, 8), Listening())
		errs := j.close()
		wantError(t, errs[0], ErrClosed, "send 0:1 to rank 1 with tag 7", "rank 1 has not received", "message_test.go:")
		wantError(t, errs[1], ErrClosed, "receive 1:1 from rank 0 with tag 8", "message_test.go:", "from rank 0 with tag 7 was never received")
		check(t, errs[2])
	})
}

func TestCloseCompletesMatchedMessages(t *testing.T) {
	simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		a, b, text := j.ranks[0], j.ranks[1], strings.Repeat("long", 10_000)
		var first, second string
		// The last message is sent by a task that starts only when both ranks are in Close.
		sent := SendValue(bg, a, 1, 0, text, After(spawnFunc(bg, a, 0, sleepFor(time.Second))))
		spawnFunc(bg, a, 0, func(ctx context.Context, rt *Runtime) error {
			SendValue(ctx, rt, 1, 0, "short")
			return nil
		}, After(sent))
		ReceiveValue(bg, b, 0, 0, &first)
		ReceiveValue(bg, b, 0, 0, &second)
		j.closeCleanly()
		if first != text || second != "short" {
			t.Errorf("received %d B and %q", len(first), second)
		}
	})
}

// pingPong makes n round trips of a small region between two ranks.
func pingPong(j *job, regions []dma.Region, n int) {
	j.all(func(rt *Runtime) error {
		other, r := 1-rt.Rank(), regions[rt.Rank()]
		for i := range 2 * n {
			var e Event
			if i%2 == rt.Rank() {
				e = rt.Send(bg, other, 0, r)
			} else {
				e = rt.Receive(bg, other, 0, r)
			}
			if err := rt.Wait(bg, e); err != nil {
				return err
			}
		}
		return nil
	})
}

// pingPongPostedAhead is like pingPong, but each rank posts its next receive before it waits for its send.
func pingPongPostedAhead(j *job, regions []dma.Region, n int) {
	j.all(func(rt *Runtime) (err error) {
		other, out, in := 1-rt.Rank(), regions[rt.Rank()], j.zeros(rt.Rank(), 8)
		if rt.Rank() == 1 {
			err = rt.Wait(bg, rt.Receive(bg, other, 0, in))
		}
		for i := rt.Rank(); i < n && err == nil; i++ {
			err = rt.Wait(bg, rt.Send(bg, other, 0, out), rt.Receive(bg, other, 0, in))
		}
		if rt.Rank() == 1 && err == nil {
			err = rt.Wait(bg, rt.Send(bg, other, 0, out))
		}
		return err
	})
}

func TestMessagesOfRegionsAllocateNothing(t *testing.T) {
	if testenv.Race {
		t.Skip("the race detector allocates")
	}
	for _, nodes := range []int{1, 2} {
		j := newJob(t, spec{ranks: 2, nodes: nodes, adjust: withCores(2)})
		for _, n := range []int{8, 5000} {
			regions := []dma.Region{j.zeros(0, n), j.zeros(1, n)}
			const trips = 400
			if allocations := testing.AllocsPerRun(1, func() { pingPong(j, regions, trips) }); allocations > trips/2 {
				t.Errorf("%d round trips of %d B on %d hosts made %v allocations", trips, n, nodes, allocations)
			}
		}
	}
}

func BenchmarkMessageRoundTrip(b *testing.B) {
	for nodes, network := range []string{"shm", "tcp"} {
		j := newJob(b, spec{ranks: 2, nodes: nodes + 1})
		regions := []dma.Region{j.zeros(0, 8), j.zeros(1, 8)}
		b.Run(network+"/message", func(b *testing.B) {
			b.ReportAllocs()
			pingPong(j, regions, b.N)
		})
		b.Run(network+"/message posted ahead", func(b *testing.B) {
			b.ReportAllocs()
			pingPongPostedAhead(j, regions, b.N)
		})
		b.Run(network+"/task", func(b *testing.B) {
			for b.Loop() {
				check(b, j.ranks[0].Wait(bg, emptyTask.Spawn(bg, j.ranks[0], 1, none{}).Event()))
			}
		})
		j.closeCleanly()
	}
}
