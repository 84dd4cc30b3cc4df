package runtime

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

func TestEveryFailureOfACopyFailsTheWaits(t *testing.T) {
	freed := func(j *job, r dma.Region) dma.Region {
		check(j.t, j.end(r, allocated))
		return r
	}
	type submit func(dst, src dma.Region, options ...OpOption) Event
	for name, c := range map[string]struct {
		fail   func(j *job, rt *Runtime, start submit, dst, src dma.Region) Event
		kind   error
		phrase string
	}{
		"freed destination": {func(j *job, _ *Runtime, start submit, dst, src dma.Region) Event {
			return start(freed(j, dst), src)
		}, ErrHandle, "destination"},
		"freed source": {func(j *job, _ *Runtime, start submit, dst, src dma.Region) Event {
			return start(dst, freed(j, src))
		}, ErrHandle, "source"},
		"canceled before its start": {func(_ *job, rt *Runtime, start submit, dst, src dma.Region) Event {
			copied := start(dst, src, After(rt.NewUserEvent("").Event()))
			rt.Cancel(copied)
			return copied
		}, ErrCanceled, "canceled"},
		"failed precondition": {func(_ *job, rt *Runtime, start submit, dst, src dma.Region) Event {
			return start(dst, src, After(rt.Copy(bg, dma.Region{}, src, Label("earlier"))))
		}, ErrHandle, `"earlier"`},
		"bad arguments": {func(_ *job, _ *Runtime, start submit, dst, src dma.Region) Event {
			return start(dst, src, Signal(Counter{}))
		}, ErrInvalid, "2 Signal options"},
	} {
		for nodes, network := range map[int]string{1: "mapped", 3: "tcp"} {
			t.Run(name+"/"+network, func(t *testing.T) {
				simulate(t, spec{ranks: 3, nodes: nodes}, func(t *testing.T, j *job) {
					for _, p := range placementsOver(network, allocated) {
						for _, kind := range []copyKind{copyKinds[0], copyKinds[2]} {
							rt, counter := j.ranks[p.requester], j.counter(p.dst.rank, p.requester)
							start := func(dst, src dma.Region, options ...OpOption) Event {
								return kind.submit(rt, dst, src, append(options, Signal(counter))...)
							}
							owner := j.ownerOf(counter)
							early := owner.Reached(bg, counter, 2)
							// The copy before the failed one counts, and the copy after it does not.
							before := start(j.ends(p, 20))
							dst, src := j.ends(p, 20)
							failed := c.fail(j, rt, start, dst, src)
							check(t, rt.Wait(bg, before, start(j.ends(p, 20))))
							wantError(t, rt.Wait(bg, failed), c.kind, c.phrase)
							wantError(t, owner.Wait(bg, early), c.kind, c.phrase, `on "arrivals", at 1 of 2`, "will never come")
							check(t, j.reached(counter, 1))
							wantError(t, j.reached(counter, 2), c.kind)
							wantError(t, errorOf(owner.Count(counter)), c.kind)
							j.wantCount(counter, 1)
						}
					}
				})
			})
		}
	}
}

// The link sends the rest of a canceled copy's fragment as zeros, and the pages of a freed source read as zeros.
func TestACopyThatFailsHalfwayIsNotCounted(t *testing.T) {
	for name, c := range map[string]struct {
		fail func(rt *Runtime, copied Event, src dma.Region)
		kind error
	}{
		"canceled":     {func(rt *Runtime, copied Event, _ dma.Region) { rt.Cancel(copied) }, ErrCanceled},
		"source freed": {func(rt *Runtime, _ Event, src dma.Region) { check(t, rt.Free(src)) }, ErrHandle},
	} {
		for _, size := range []int{600_000, 3 << 20} {
			t.Run(name, func(t *testing.T) {
				simulate(t, spec{ranks: 2, args: noTimeouts}, func(t *testing.T, j *job) {
					rt, counter, src := j.ranks[0], j.counter(1, 0), j.filled(0, 1, size)
					check(t, rt.Wait(bg, rt.Add(bg, counter, 0)))
					j.hold(1, true)
					copied := rt.Copy(bg, j.zeros(1, size), src, Signal(counter))
					synctest.Wait()
					c.fail(rt, copied, src)
					j.hold(1, false)
					wantError(t, rt.Wait(bg, copied), c.kind)
					wantError(t, j.reached(counter, 1), c.kind)
					j.wantCount(counter, 0)
				})
			})
		}
	}
}

func TestASeriesWithOneFailedPieceIsNotCounted(t *testing.T) {
	onEveryNetwork(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		rt, c, gone := j.ranks[0], j.counter(1, 0), j.zeros(1, 8)
		check(t, j.ranks[1].Free(gone))
		dsts, srcs := []dma.Region{j.zeros(1, 8), gone, j.zeros(1, 8)}, []dma.Region{j.zeros(0, 8), j.zeros(0, 8), j.zeros(0, 8)}
		wantError(t, rt.Wait(bg, rt.CopyFields(bg, dsts, srcs, Signal(c))), ErrHandle)
		wantError(t, j.reached(c, 1), ErrHandle)
	})
}

func TestACopyThatWasNotSubmittedCanBeRepeated(t *testing.T) {
	onEveryNetwork(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		rt, c, dst, src := j.ranks[0], j.counter(1, 0), j.zeros(1, 8), j.zeros(0, 8)
		ended, cancel := context.WithCancel(bg)
		cancel()
		for range 2 {
			wantError(t, rt.Wait(bg, rt.Copy(ended, dst, src, Signal(c))), ErrNotSubmitted)
			wantError(t, rt.Wait(bg, rt.Add(ended, c, 1)), ErrNotSubmitted)
			check(t, rt.Wait(bg, rt.Copy(bg, dst, src, Signal(c))))
		}
		j.wantExactly(c, 0, 2)
	})
}

func TestSignalOnAnOperationThatCannotSignalFailsAllWhoWait(t *testing.T) {
	// Each function submits an operation on rank 0, and returns its event and those that depend on it.
	for name, submit := range map[string]func(j *job, a, b *Runtime, signal OpOption) []Event{
		"send": func(j *job, a, b *Runtime, signal OpOption) []Event {
			return []Event{
				a.Send(bg, 1, 0, j.zeros(0, 8), signal), b.Receive(bg, 0, 0, j.zeros(1, 8)),
				SendValue(bg, a, 1, 0, 1, signal), ReceiveValue(bg, b, 0, 0, new(int)),
			}
		},
		"receive": func(j *job, a, b *Runtime, signal OpOption) []Event {
			return []Event{
				a.Receive(bg, 1, 0, j.zeros(0, 8), signal), b.Send(bg, 0, 0, j.zeros(1, 8)),
				ReceiveValue(bg, a, 1, 0, new(int), signal), SendValue(bg, b, 0, 0, 1),
			}
		},
		"collective": func(_ *job, a, b *Runtime, signal OpOption) []Event {
			return []Event{must(a.Group("pair", 0, 1)).StartBarrier(bg, signal), must(b.Group("pair", 0, 1)).StartBarrier(bg)}
		},
		"task": func(_ *job, a, _ *Runtime, signal OpOption) []Event {
			return []Event{spawnFunc(bg, a, 1, func(context.Context, *Runtime) error { return nil }, signal)}
		},
		"trigger": func(_ *job, a, b *Runtime, signal OpOption) []Event {
			u := b.NewUserEvent("")
			return []Event{a.Trigger(bg, u, signal), u.Event()}
		},
		"signal": func(j *job, a, b *Runtime, signal OpOption) []Event {
			other := j.counter(1, 0)
			return []Event{a.Add(bg, other, 1, signal), b.Reached(bg, other, 1)}
		},
		"counter wait": func(j *job, a, _ *Runtime, signal OpOption) []Event {
			return []Event{a.Reached(bg, j.counter(0, 1), 0, signal)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
				c := j.counter(1, 0)
				for _, e := range append(submit(j, j.ranks[0], j.ranks[1], Signal(c)), j.ranks[1].Reached(bg, c, 1)) {
					wantError(t, endsSoon(t, j.ranks[e.id.Rank], e), ErrInvalid, name+" (requested by rank 0)", "Add with After")
				}
			})
		})
	}
}

func TestMisusedCountersAreErrors(t *testing.T) {
	other := newJob(t, spec{ranks: 1})
	foreign := other.counter(0)
	for _, nodes := range []int{1, 3} {
		simulate(t, spec{ranks: 3, nodes: nodes}, func(t *testing.T, j *job) {
			rt, owner, dst, src := j.ranks[0], j.ranks[1], j.zeros(1, 8), j.zeros(0, 8)
			signals := func(c Counter, kind error, phrase string) {
				t.Helper()
				for _, e := range []Event{
					rt.Copy(bg, dst, src, Signal(c)), rt.Copy(bg, dst, j.zeros(2, 8), Signal(c)), Fill(bg, rt, dst, byte(1), Signal(c)),
					rt.CopyBlocks(bg, dst, src, []dma.Block{{Count: 1}}, Signal(c)), rt.Add(bg, c, 1),
				} {
					wantError(t, rt.Wait(bg, e), kind, phrase)
				}
			}
			signals(Counter{}, ErrHandle, "zero Counter")
			signals(foreign, ErrHandle, "another job")

			// A rank that is not a feeder can neither add to a counter nor fail it.
			c := j.counter(1, 2)
			signals(c, ErrInvalid, `rank 0 is not a feeder of counter 1:1 "arrivals", which only rank 2 may signal`)
			wantError(t, owner.Wait(bg, owner.Copy(bg, dst, src, Signal(c))), ErrInvalid, "rank 1 is not a feeder")
			j.wantExactly(c, 2, 0)

			c = j.counter(1, 0)
			check(t, rt.Wait(bg, rt.Add(bg, c, 1)))
			wait := owner.Reached(bg, c, 2)
			check(t, owner.FreeCounter(c))
			wantError(t, owner.Wait(bg, wait), ErrHandle, "freed")
			synctest.Wait()
			signals(c, ErrHandle, "freed")
			wantError(t, j.reached(c, 0), ErrHandle, "freed")
			wantError(t, owner.FreeCounter(c), ErrHandle, "freed")

			c = j.counter(2, 0)
			wantError(t, rt.Wait(bg, rt.Reached(bg, c, 0)), ErrInvalid, "belongs to rank 2")
			wantError(t, errorOf(rt.Count(c)), ErrInvalid, "belongs to rank 2")
			wantError(t, rt.FreeCounter(c), ErrInvalid, "belongs to rank 2")
			check(t, rt.Wait(bg, rt.Add(bg, c, 0)))
			wantError(t, rt.Wait(bg, rt.Copy(bg, dst, src, Signal(c))), ErrInvalid, "the destination is on rank 1")
			wantError(t, j.reached(c, 1), ErrInvalid, "the destination is on rank 1")

			c = j.counter(1, 0)
			wantError(t, rt.Wait(bg, rt.Copy(bg, dst, span(src, 0, 4), Signal(c))), ErrInvalid)
			wantError(t, j.reached(c, 1), ErrInvalid, "shapes must match")

			first, second := j.counter(1), j.counter(1)
			wantError(t, rt.Wait(bg, rt.Copy(bg, dst, src, Signal(first), Signal(second))), ErrInvalid, "2 Signal options")
			for _, c := range []Counter{first, second} {
				wantError(t, endsSoon(t, owner, owner.Reached(bg, c, 1)), ErrInvalid, "2 Signal options")
			}
			wantError(t, errorOf(rt.NewCounter("", 3)), ErrInvalid, "from 0 to 2")
		})
	}
}

func TestASignalWaitsForRDMAWrites(t *testing.T) {
	simulateRDMA(t, noTimeouts, nil, func(t *testing.T, j *job, f *fakeRDMA) {
		rt, c, dst, src := j.ranks[0], j.counter(1, 0), j.zeros(1, writeBytes), j.filled(0, 1, writeBytes)
		var path dma.Path
		f.hold(true)
		copied := rt.Copy(bg, dst, src, Signal(c), RecordPath(&path))
		time.Sleep(time.Second)
		j.wantCount(c, 0)
		f.hold(false)
		check(t, j.reached(c, 1))
		j.want(dst, testenv.Noise(1, writeBytes))
		check(t, rt.Wait(bg, copied))
		if path.String() != "ucx-put" {
			t.Errorf("the copy took %v", path)
		}

		// A write that is cut short ends at its destination much as a complete one does.
		f.hold(true)
		copied = rt.Copy(bg, dst, src, Signal(c))
		synctest.Wait()
		safe := rt.Cancel(copied)
		f.hold(false)
		check(t, rt.Wait(bg, safe))
		wantError(t, j.reached(c, 2), ErrCanceled)
		j.wantCount(c, 1)
	})
}

func TestASignalCountsOnceWhenIPCIsRefused(t *testing.T) {
	j, gpus := gpuJobOf(t, spec{ranks: 2})
	gpus[1].RefuseIPC()
	rt, c := j.ranks[0], j.counter(1, 0)
	dst, src := j.ends(placement{src: location{0, onDevice}, dst: location{1, onDevice}}, dedicatedBytes)
	rt.Copy(bg, dst, src, Signal(c))
	check(t, j.reached(c, 1))
	j.want(dst, testenv.Noise(1, dedicatedBytes))
	j.wantExactly(c, 0, 1)
	j.closeGPUJob(gpus, "CUDA IPC was refused")
}

func TestASignalWaitsForItsGPU(t *testing.T) {
	for _, nodes := range []int{1, 2} {
		j, gpus := gpuJobOf(t, spec{ranks: 2, nodes: nodes})
		rt, c, dst, src := j.ranks[0], j.counter(1, 0), j.onGPU(1, 64), j.onGPU(0, 64)
		check(t, rt.Wait(bg, rt.Copy(bg, dst, src, Signal(c))))
		gpus[1].Pause()
		rt.Copy(bg, dst, src, Signal(c))
		eventually(t, "the arrival of the copy", func() bool {
			defer j.freeze(1)()
			return j.ranks[1].node.Peer(0).DelaysAck()
		})
		j.wantCount(c, 1)
		gpus[1].Resume()
		check(t, j.reached(c, 2))
		j.closeGPUJob(gpus)
	}
}

func TestAVerdictOnAFeederFailsTheWaits(t *testing.T) {
	for name, c := range map[string]struct {
		fault func(j *job)
		cause watchdog.Cause
	}{
		"killed":  {func(j *job) { j.kill(2) }, watchdog.PeerLost},
		"stopped": {func(j *job) { j.hold(2, true) }, watchdog.PeerStalled},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, spec{ranks: 4, args: "-wd:action error -wd:timeout 10", adjust: victim(2)}, func(t *testing.T, j *job) {
				rt := j.ranks[0]
				one, all, unaffected := j.counter(0, 2), j.counter(0), j.counter(0, 1)
				check(t, j.ranks[2].Wait(bg, j.ranks[2].Add(bg, one, 1)))
				waits, unanswered := []Event{rt.Reached(bg, one, 2), rt.Reached(bg, all, 1)}, j.counter(2)
				synctest.Wait()
				c.fault(j)
				waits = append(waits, rt.Add(bg, unanswered, 1))
				for _, wait := range waits {
					err := rt.Wait(bg, wait)
					report := verdictOf(t, err, c.cause)
					wantCulprits(t, report, 2)
					wantPhrases(t, report.String(), `on "arrivals" (at 1 of 2: 1 from rank 2)`)
					check(t, endsSoon(t, rt, MemorySafe(err)))
				}
				check(t, j.reached(one, 1))
				verdictOf(t, errorOf(rt.NewCounter("", 2)), c.cause)

				// A new counter for every rank leaves out the lost one.
				for _, counter := range []Counter{unaffected, j.counter(0)} {
					j.ranks[1].Add(bg, counter, 1)
					check(t, j.reached(counter, 1))
				}
				j.abandon()
			})
		})
	}
}

func TestTheMemoryOfAWaitIsNotSafeWhileAStoppedFeederHasItMapped(t *testing.T) {
	simulate(t, spec{ranks: 3, nodes: 1, args: "-wd:action error -wd:timeout 10", adjust: victim(2)}, func(t *testing.T, j *job) {
		rt, c := j.ranks[0], j.counter(0, 2)
		j.hold(2, true)
		err := j.reached(c, 1)
		verdictOf(t, err, watchdog.PeerStalled)
		if !pending(rt, MemorySafe(err), time.Minute) {
			t.Error("the memory is safe while the feeder may still write it")
		}
		j.kill(2)
		check(t, rt.Wait(bg, MemorySafe(err)))
		j.abandon()
	})
}

// Only the wait shows the watchdog that the link matters, because the feeder's Add has ended.
func TestASignalOnAStalledLinkFailsTheWait(t *testing.T) {
	for _, feeders := range [][]int{{2}, {1, 2}} {
		simulate(t, spec{ranks: 4, args: "-wd:action error -wd:timeout 10"}, func(t *testing.T, j *job) {
			feeder, c := j.ranks[2], j.counter(0, feeders...)
			check(t, feeder.Wait(bg, feeder.Add(bg, c, 1)))
			j.data[0].Ignore(2)
			check(t, feeder.Wait(bg, feeder.Add(bg, c, 1)))
			report := verdictOf(t, j.reached(c, 2), watchdog.LinkStalled)
			wantCulprits(t, report, 0, 2)
			wantPhrases(t, report.String(), "at 1 of 2")
			j.abandon()
		})
	}
}

// The owner accepts the total of a series long before the slow source has even read the requests for its pieces.
func TestASlowSourceOfASeriesDrawsNoWarningOnTheOwner(t *testing.T) {
	simulate(t, spec{ranks: 3, args: "-wd:warn 1 -wd:timeout 2"}, func(t *testing.T, j *job) {
		rt, c, dst, src := j.ranks[0], j.counter(1, 0), j.zeros(1, 8), j.zeros(2, 8)
		check(t, rt.Wait(bg, rt.Copy(bg, dst, src)))
		j.data[2].LimitReads(0)
		copied := rt.CopyBlocks(bg, dst, src, []dma.Block{{Dst: 4, Count: 2}, {Src: 4, Count: 2}}, Signal(c))
		for range 20 {
			time.Sleep(250 * time.Millisecond)
			j.data[2].LimitReads(1)
		}
		j.data[2].LimitReads(-1)
		check(t, errors.Join(rt.Wait(bg, copied), j.reached(c, 1)))
		j.closeCleanly()
	})
}

func TestAReportBlamesTheFeederThatIsBehind(t *testing.T) {
	// waitOn makes each rank with a counter wait for one signal, and returns the error of rank 0.
	waitOn := func(j *job, counters map[int]Counter) error {
		return j.each(func(rank int) error {
			if c, waits := counters[rank]; waits {
				return j.reached(c, 1)
			}
			return nil
		})[0]
	}
	for name, c := range map[string]struct {
		stall    func(j *job) error
		culprits []int
		phrases  []string
	}{
		"absent": {func(j *job) error {
			c := j.counter(0)
			for rank, n := range map[int]uint64{1: 4, 2: 3, 3: 4} {
				j.ranks[rank].Add(bg, c, n)
			}
			return j.reached(c, 12)
		}, []int{2}, []string{`on "arrivals" (at 11 of 12: 0 from rank 0, 3 from rank 2, 4 each from ranks 1,3), from counter_test.go:`,
			"1 counter wait on rank 0, waiting for signals from ranks 1-3"}},
		"at the end of a chain": {func(j *job) error {
			return waitOn(j, map[int]Counter{0: j.counter(0, 1), 1: j.counter(1, 3)})
		}, []int{3}, []string{"oldest stuck: counter wait 1:", "0 from rank 3"}},
		"behind a queued copy": {func(j *job) error {
			rt, c := j.ranks[1], j.counter(0, 1)
			rt.Add(bg, c, 1, After(rt.Reached(bg, j.counter(1, 3), 1)))
			return j.reached(c, 1)
		}, []int{3}, nil},
		"in a ring": {func(j *job) error {
			return waitOn(j, map[int]Counter{0: j.counter(0, 1), 1: j.counter(1, 2), 2: j.counter(2, 3), 3: j.counter(3, 1)})
		}, []int{1, 2, 3}, []string{"ranks 1-3 wait for each other's signals"}},
		"itself": {func(j *job) error { return j.reached(j.counter(0, 0), 1) }, []int{0}, []string{"yet to submit itself"}},
		"in a barrier": {func(j *job) error {
			c := j.counter(0, 1)
			return j.each(func(rank int) error {
				if rank == 0 {
					return j.reached(c, 1)
				}
				return j.ranks[rank].World().Barrier(bg)
			})[0]
		}, []int{1}, []string{"absent: rank 0", "lacks signals from rank 1"}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, spec{ranks: 4, args: "-wd:idle 30"}, func(t *testing.T, j *job) {
				report := verdictOf(t, c.stall(j), watchdog.AppStalled)
				wantCulprits(t, report, c.culprits...)
				wantPhrases(t, report.String(), c.phrases...)
				j.close()
			})
		})
	}
}

func TestAFeederThatCallsCloseIsBlamed(t *testing.T) {
	simulate(t, spec{ranks: 3, args: "-wd:action error -wd:timeout 10"}, func(t *testing.T, j *job) {
		c := j.counter(0, 1, 2)
		errs := j.asProgram(func(rt *Runtime) (err error) {
			switch rt.Rank() {
			case 0:
				err = j.reached(c, 2)
			case 1:
				rt.Add(bg, c, 1)
			}
			return closeAfter(rt, err)
		})
		report := verdictOf(t, errs[0], watchdog.AppStalled)
		wantCulprits(t, report, 2)
		wantPhrases(t, report.String(), "rank 2 called Close while a counter still lacked signals")
	})
}

func TestCloseWaitsForSignalsAndFailsTheOtherWaits(t *testing.T) {
	simulate(t, spec{ranks: 3, args: "-wd:timeout 10"}, func(t *testing.T, j *job) {
		rt, feeder, c, dst := j.ranks[0], j.ranks[2], j.counter(0, 2), make([]byte, 1)
		check(t, feeder.Wait(bg, feeder.Add(bg, c, 1)))
		Fill(bg, rt, must(Attach(rt, dst)), byte(7), After(rt.Reached(bg, c, 2)))
		rt.Reached(bg, c, 3)
		j.data[0].Hold(true)
		feeder.Add(bg, c, 1)
		time.AfterFunc(time.Second, func() { j.data[0].Hold(false) })
		errs := j.close()
		wantError(t, errs[0], ErrClosed, "at 2 of 3", "nothing is left that could signal")
		check(t, errors.Join(errs[1:]...))
		if dst[0] != 7 {
			t.Error("Close did not wait for the signal")
		}
	})
}

func TestCloseEndsATasksWaitForACounter(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-wd:timeout 10"}, func(t *testing.T, j *job) {
		c := j.counter(0, 1)
		spawnFunc(bg, j.ranks[0], 0, func(ctx context.Context, rt *Runtime) error { return rt.Wait(ctx, rt.Reached(ctx, c, 1)) })
		errs := j.asProgram((*Runtime).Close)
		wantPhrases(t, errs[0].Error(), "nothing is left that could signal")
		check(t, errs[1])
	})
}
