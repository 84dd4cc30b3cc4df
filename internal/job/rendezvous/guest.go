package rendezvous

import (
	"context"
	"io"
)

// A Guest is a rank that does not own its process, and so never ends or stops it.
type Guest struct {
	Job    Job
	Stderr io.Writer
}

type guestKey struct{}

// WithGuest returns a context that makes runtime.Init start a guest. That spares
// the public API an entry for it.
func WithGuest(ctx context.Context, guest Guest) context.Context {
	return context.WithValue(ctx, guestKey{}, guest)
}

// GuestOf returns what WithGuest was given, if it was called.
func GuestOf(ctx context.Context) (Guest, bool) {
	guest, ok := ctx.Value(guestKey{}).(Guest)
	return guest, ok
}
