package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/sluice/sluice/watchdog"
)

// An outcome is how a round ended for one rank. All ranks share the cards.
type outcome struct {
	cards [][]byte
	err   error
}

// result turns an outcome into what Exchange returns. A failure after ctx has
// ended wraps ctx's error, whichever of the two came first.
func (o outcome) result(ctx context.Context) ([][]byte, error) {
	if o.err != nil && ctx.Err() != nil {
		return nil, fmt.Errorf("%w: %w", o.err, ctx.Err())
	}
	return o.cards, o.err
}

// A seat is one rank's part in one round.
type seat struct {
	rank int
	card []byte
	// warns is set, under the rendezvous's lock, once it has been picked to warn of the wait.
	warns bool

	// tell is called at most once, under the rendezvous's lock. It must not block.
	tell func(outcome)
}

// A rendezvous holds the rules of Exchange, for ranks in this process and for
// those behind a Server. It does no I/O and never waits.
type rendezvous struct {
	mu      sync.Mutex
	seats   []*seat        // By rank; nil where that rank is not waiting.
	waiting int            // The seats that are not nil.
	gaveUp  map[int]string // By rank: whom it was waiting for when it left this round.
	warning int            // The seats of this round that have been picked to warn.
	rounds  int            // Those completed.
	broken  error          // Set for good by the first rank to end: no round can fill after that.
}

func newRendezvous(size int) *rendezvous {
	return &rendezvous{seats: make([]*seat, size), gaveUp: map[int]string{}}
}

// join adds s to the current round, and completes the round if s was the last.
func (r *rendezvous) join(s *seat) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.seats[s.rank] != nil:
		s.tell(outcome{err: joinedTwice(s.rank)})
		return
	case r.broken != nil:
		s.tell(r.failure(r.broken))
		return
	}
	r.seats[s.rank] = s
	r.waiting++
	delete(r.gaveUp, s.rank)
	if r.waiting < len(r.seats) {
		return
	}
	cards := make([][]byte, len(r.seats))
	for rank, s := range r.seats {
		cards[rank] = s.card
	}
	r.rounds++
	r.warning = 0
	r.dismiss(outcome{cards: cards})
}

// giveUp tells s whom it was waiting for, unless its round has ended already.
// The round stays open: the others have deadlines of their own.
func (r *rendezvous) giveUp(s *seat) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.seats[s.rank] != s {
		return
	}
	absent := r.absent()
	r.gaveUp[s.rank] = absent
	r.vacate(s)
	s.tell(r.failure(errors.New(absent + " did not join the job")))
}

// ask returns whom s is waiting for, or "" if its round has ended. Only the first few ranks
// to ask are told to warn of it.
func (r *rendezvous) ask(s *seat) (absent string, warns bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.seats[s.rank] != s {
		return "", false
	}
	if !s.warns && r.warning < maxWarningRanks {
		s.warns = true
		r.warning++
	}
	return r.absent(), s.warns
}

// lacking returns whom any rank is waiting for, or "".
func (r *rendezvous) lacking() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiting == 0 {
		return ""
	}
	return r.absent()
}

// leave forgets s without a word, because nobody is listening any more.
func (r *rendezvous) leave(s *seat) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.seats[s.rank] == s {
		r.vacate(s)
	}
}

// end records that a rank is gone for good, which fails this round and all
// later ones. They all name the first such rank: the rest follow from it.
func (r *rendezvous) end(rank int, fate string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.broken != nil {
		return
	}
	if absent, ok := r.gaveUp[rank]; ok {
		r.broken = fmt.Errorf("%s did not join the job: rank %d gave up waiting and %s", absent, rank, fate)
	} else {
		r.broken = fmt.Errorf("rank %d %s before the job had started", rank, fate)
	}
	r.dismiss(r.failure(r.broken))
}

// abandon fails this round and all later ones.
func (r *rendezvous) abandon(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.broken == nil {
		r.broken = err
		r.dismiss(r.failure(err))
	}
}

// absent names the ranks that the round lacks. Those that came and gave up are
// victims, not causes, so they count only when nobody else is missing.
func (r *rendezvous) absent() string {
	var never, left []int
	for rank, s := range r.seats {
		if _, ok := r.gaveUp[rank]; ok {
			left = append(left, rank)
		} else if s == nil {
			never = append(never, rank)
		}
	}
	if len(never) == 0 {
		return watchdog.NameRanks(left)
	}
	return watchdog.NameRanks(never)
}

// failure explains a later round, where the likely fault is not the absent
// rank's: this one has joined once too often.
func (r *rendezvous) failure(err error) outcome {
	if r.rounds > 0 {
		err = fmt.Errorf("%w (this is the job's start number %d; a rank may join again only if all of them do)",
			err, r.rounds+1)
	}
	return outcome{err: err}
}

func (r *rendezvous) vacate(s *seat) {
	r.seats[s.rank] = nil
	r.waiting--
}

func (r *rendezvous) dismiss(o outcome) {
	for _, s := range r.seats {
		if s != nil {
			r.vacate(s)
			s.tell(o)
		}
	}
}

func waitingFor(absent string) string { return "waiting for " + absent + " to join the job" }

func joinedTwice(rank int) error {
	return fmt.Errorf("rank %d joined the job twice; run one Sluice program at a time in each rank, "+
		"and leave %s as the launcher set it", rank, envRank)
}
