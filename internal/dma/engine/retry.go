package engine

// maxRetrySpacing is the most copies from one attempt at a refused path to the next.
const maxRetrySpacing = 1024

// A retry spaces the attempts at a path that was refused. An error seldom says whether its
// cause will pass, so the spacing doubles with each attempt: a cause that stays costs few
// attempts, and one that passes is outlasted by no more copies than it has lasted.
//
// Its zero value is a path that works.
type retry struct{ spacing, skip int }

// due reports whether a copy is to try the path, and counts the copy.
func (r *retry) due() bool {
	if r.skip > 0 {
		r.skip--
		return false
	}
	if r.spacing > 0 {
		r.spacing = min(2*r.spacing, maxRetrySpacing)
		r.skip = r.spacing - 1
	}
	return true
}

// failed counts once, however many copies one attempt has failed.
func (r *retry) failed() { r.spacing = max(r.spacing, 1) }

func (r *retry) succeeded() { *r = retry{} }

// failing reports whether the last attempt to end has failed.
func (r *retry) failing() bool { return r.spacing > 0 }
