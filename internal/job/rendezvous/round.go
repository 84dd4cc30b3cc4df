package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/sluice/sluice/watchdog"
)

// An outcome is how a round ended for one rank. All ranks share the same allAddrs.
type outcome struct {
	allAddrs [][]byte
	err      error
}

// result returns what Exchange returns. If ctx has ended, a failure also wraps ctx's error.
func (o outcome) result(ctx context.Context) ([][]byte, error) {
	if o.err != nil && ctx.Err() != nil {
		return nil, fmt.Errorf("%w: %w", o.err, ctx.Err())
	}
	return o.allAddrs, o.err
}

// A waiter is a rank that has joined a round and waits for its outcome.
type waiter struct {
	rank  int
	addrs []byte
	// warns is set, under the roundState's lock, once this rank has been chosen to print a warning about the wait.
	warns bool

	// notify is called at most once, under the roundState's lock. It must not block.
	notify func(outcome)
}

// A roundState collects the ranks' addresses, one round after another. A round is one call of Exchange by every rank.
// It serves both ranks in this process and ranks connected to a Server. It does no I/O and never waits.
type roundState struct {
	mu      sync.Mutex
	waiters []*waiter      // By rank; nil where that rank is not waiting.
	waiting int            // The number of waiters that are not nil.
	gaveUp  map[int]string // For each rank that has left this round, the ranks that were missing then.
	warning int            // The number of this round's waiters that have been chosen to warn.
	rounds  int            // The number of completed rounds.
	broken  error          // The first rank to exit sets it permanently, since no round can complete after that.
}

func newRoundState(size int) *roundState {
	return &roundState{waiters: make([]*waiter, size), gaveUp: map[int]string{}}
}

// join adds w to the current round, and completes the round if w is the last rank.
func (r *roundState) join(w *waiter) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.waiters[w.rank] != nil:
		w.notify(outcome{err: joinedTwice(w.rank)})
		return
	case r.broken != nil:
		w.notify(r.failure(r.broken))
		return
	}
	r.waiters[w.rank] = w
	r.waiting++
	delete(r.gaveUp, w.rank)
	if r.waiting < len(r.waiters) {
		return
	}
	allAddrs := make([][]byte, len(r.waiters))
	for rank, w := range r.waiters {
		allAddrs[rank] = w.addrs
	}
	r.rounds++
	r.warning = 0
	r.notifyAll(outcome{allAddrs: allAddrs})
}

// giveUp fails w with an error that names the missing ranks, unless its round has already ended. The round
// stays open, because the other ranks have their own deadlines.
func (r *roundState) giveUp(w *waiter) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiters[w.rank] != w {
		return
	}
	absent := r.absent()
	r.gaveUp[w.rank] = absent
	r.remove(w)
	w.notify(r.failure(errors.New(absent + " did not join the job")))
}

// ask returns the ranks that w is waiting for, or "" if its round has ended. Only the first few ranks that ask
// are told to print a warning.
func (r *roundState) ask(w *waiter) (absent string, warns bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiters[w.rank] != w {
		return "", false
	}
	if !w.warns && r.warning < maxWarningRanks {
		w.warns = true
		r.warning++
	}
	return r.absent(), w.warns
}

// awaited returns the missing ranks, or "" if no rank is waiting.
func (r *roundState) awaited() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiting == 0 {
		return ""
	}
	return r.absent()
}

// leave removes w without notifying it, because its rank no longer waits for this outcome.
func (r *roundState) leave(w *waiter) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiters[w.rank] == w {
		r.remove(w)
	}
}

// rankExited fails this round and all later ones. Their error names the first rank
// that exited, since later exits are likely to be consequences of that one.
func (r *roundState) rankExited(rank int, reason string) {
	r.mu.Lock()
	absent, gaveUp := r.gaveUp[rank]
	r.mu.Unlock()
	if gaveUp {
		r.abandon(fmt.Errorf("%s did not join the job: rank %d gave up waiting and %s", absent, rank, reason))
	} else {
		r.abandon(fmt.Errorf("rank %d %s before the job had started", rank, reason))
	}
}

// abandon fails this round and all later ones, unless they have already failed.
func (r *roundState) abandon(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.broken == nil {
		r.broken = err
		r.notifyAll(r.failure(err))
	}
}

// absent names the ranks that the round lacks. Ranks that joined and then timed out did not cause the wait, so
// they are named only if no other rank is missing.
func (r *roundState) absent() string {
	var never, left []int
	for rank, w := range r.waiters {
		if _, ok := r.gaveUp[rank]; ok {
			left = append(left, rank)
		} else if w == nil {
			never = append(never, rank)
		}
	}
	if len(never) == 0 {
		return watchdog.NameRanks(left)
	}
	return watchdog.NameRanks(never)
}

// failure returns the outcome for err. After the first round it adds a hint, because the likely mistake is then
// that the waiting rank has joined once too often.
func (r *roundState) failure(err error) outcome {
	if r.rounds > 0 {
		err = fmt.Errorf("%w (this is the job's start number %d; a rank may join again only if all of them do)",
			err, r.rounds+1)
	}
	return outcome{err: err}
}

func (r *roundState) remove(w *waiter) {
	r.waiters[w.rank] = nil
	r.waiting--
}

func (r *roundState) notifyAll(o outcome) {
	for _, w := range r.waiters {
		if w != nil {
			r.remove(w)
			w.notify(o)
		}
	}
}

func waitingFor(absent string) string { return "waiting for " + absent + " to join the job" }

func joinedTwice(rank int) error {
	return fmt.Errorf("rank %d joined the job twice; run one Sluice program at a time in each rank, "+
		"and leave %s as the launcher set it", rank, envRank)
}
