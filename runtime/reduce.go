package runtime

import (
	"context"
	"reflect"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/untyped"
)

// A Number is one of Go's own types of number.
type Number interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr |
		~float32 | ~float64 | ~complex64 | ~complex128
}

// A Reducible is a type that can be reduced: a [Number] or a 16-bit float.
type Reducible interface{ Number | Float16 | BFloat16 }

// An Operator is how a reduction combines two numbers. Each does what Go's own does: integers wrap around, floats are
// rounded to nearest, and Min and Max keep a NaN and order -0 before +0. A NaN's sign and payload are not kept.
type Operator uint8

// The operators. Complex numbers have only Sum, Product and Average.
const (
	Sum     = Operator(arith.Sum)
	Product = Operator(arith.Product)
	Min     = Operator(arith.Min)
	Max     = Operator(arith.Max)

	// Average is the sum divided by the number of members, so only collectives have it. For integers, the sum wraps
	// around and the quotient is truncated toward zero.
	Average = Operator(arith.Average)

	// The bitwise operators are for integers.
	And = Operator(arith.And)
	Or  = Operator(arith.Or)
	Xor = Operator(arith.Xor)
)

// String returns the operator's name, as in "Sum".
func (o Operator) String() string { return arith.Operator(o).String() }

// Reduce combines each element of src into the corresponding one of dst, as in dst += src. It is otherwise like Copy,
// but any number of reductions, from any ranks, may write the same elements at once. Each element then gets all of
// them, in no fixed order. The operator may be any but [Average].
//
// A reduction that is canceled has combined each element wholly or not at all. One
// whose source is freed or whose GPU fails halfway may leave any values in dst.
func Reduce[T Reducible](ctx context.Context, rt *Runtime, dst, src dma.Region, o Operator, options ...OpOption) Event {
	s, after := resolve(options, make([]event.ID, 0, usualPreconditions))
	kernel, err := untyped.KernelFor(arith.Operator(o), arith.ElementOf(reflect.TypeFor[T]()))
	if err != nil {
		return Event{rt.engine.Refuse(ledger.Reduction, s.Tag, err)}
	}
	return rt.submitted(rt.engine.Reduce(ctx, openRegion(&dst), openRegion(&src), kernel, after, s.Tag))
}
