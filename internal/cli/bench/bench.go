// Package bench has the measurements behind "sluice bench". They use only what any
// application can, and check the data that they move. trial.go has the steps that all take.
package bench

import (
	"context"
	"time"

	"github.com/sluice/sluice/runtime"
)

// A Measurement gives one row of a table, or one line of JSON.
type Measurement interface {
	// Header heads the table.
	Header() string
	// BytesPerRank is the memory that it needs, as a float so that it cannot overflow.
	BytesPerRank(ranks int) float64
	// Run is collective.
	Run(ctx context.Context, rt *runtime.Runtime, duration time.Duration) (Result, error)
}

// A Result is also encoded as JSON.
type Result interface {
	// Text returns its lines of the table.
	Text() string
}
