package region

// An Opaque holds a value where applications cannot reach it. Package dma defines its Region,
// Memory and Path on Opaque types, so that they have no exported fields, and yet Sluice's own
// packages can convert to and from them at no cost.
type Opaque[T any] struct{ value T }

// Hide returns an Opaque that holds value.
func Hide[T any](value T) Opaque[T] { return Opaque[T]{value} }

// Value returns the address of the value that o holds.
func (o *Opaque[T]) Value() *T { return &o.value }
