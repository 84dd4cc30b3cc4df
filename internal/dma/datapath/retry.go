package datapath

// maxRetryCopies is the longest interval between attempts that Due allows, counted in copies.
const maxRetryCopies = 1024

// A Retry is an exponential backoff for a path that has refused a copy. An error seldom says whether its cause is
// temporary, so the interval doubles after each attempt. A permanent cause then costs few attempts. After a temporary
// one ends, the slower path stays in use for no longer than the cause lasted. The zero Retry is for a path that works.
//
// Waiting and Postpone measure the interval on any clock. Due and Failed measure it in copies.
type Retry struct{ interval, next, copies int64 }

// Waiting reports whether it is too early for another attempt.
func (r *Retry) Waiting(now int64) bool { return now < r.next }

// Postpone doubles the interval, within limits, and starts it. Calls during that interval change nothing.
func (r *Retry) Postpone(now, shortest, longest int64) {
	if !r.Waiting(now) {
		r.interval = min(max(2*r.interval, shortest), longest)
		r.next = now + r.interval
	}
}

// Due counts a copy, and reports whether that copy should try the path. Each retry doubles the interval.
func (r *Retry) Due() bool {
	r.copies++
	due := !r.Waiting(r.copies)
	if r.Failing() {
		r.Postpone(r.copies, 1, maxRetryCopies)
	}
	return due
}

// Failed records a failed attempt. It may be called for each of the copies that shared the attempt.
func (r *Retry) Failed() { r.interval = max(r.interval, 1) }

// Succeeded records that the path works again.
func (r *Retry) Succeeded() { *r = Retry{} }

// Failing reports whether the last attempt that ended has failed.
func (r *Retry) Failing() bool { return r.interval > 0 }
