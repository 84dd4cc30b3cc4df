// Package untyped is the part of Sluice's API that needs no Go types. Package runtime adds generics to it, and package
// binding adds C. Most calls go straight to the engines in a Rank (rank.go). The rest work on encoded values (value.go):
// collectives (group.go) and tasks (task.go).
package untyped

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/collective"
	"github.com/sluice/sluice/internal/collective/message"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/engine"
	"github.com/sluice/sluice/internal/observe/logging"
	"github.com/sluice/sluice/internal/task"
	"github.com/sluice/sluice/watchdog"
)

// A Rank holds the parts of a runtime.Runtime that take operations.
type Rank struct {
	Core        *ops.Core
	Engine      *engine.Engine
	Collectives *collective.Engine
	Messages    *message.Engine
	Tasks       *task.Engine
	Logs        *logging.Logs

	// Abort is Runtime.Abort, with the site given.
	Abort func(err error, site ledger.Site) error
	// Leave and Release are the two halves of Runtime.Close. The rank's memory stays valid until the second. Each must be
	// called at most once.
	Leave   func(site ledger.Site) error
	Release func() error
}

// A Host is a program in another language that starts a rank. Give it to runtime.Init by WithHost.
type Host struct {
	// Flags are the program's defaults, which SLUICE_ARGS and the command line override.
	Flags string
	// Program names the application in journals and traces.
	Program string
	// Ending is called with a verdict that ends the job, before any operation fails. It must not block.
	Ending func(report *watchdog.Report, rank int, grace time.Duration)
	// BeforeExit is called when that verdict's grace has run out, and Sluice is about to end the process.
	BeforeExit func()
	// Flush has the application submit any operations that it has queued, before a report. It blocks only briefly.
	Flush func()
	// Rank is set when Init succeeds. It starts no task until the host calls Tasks.Release.
	Rank *Rank
}

type hostKey struct{}

// WithHost returns a context for runtime.Init.
func WithHost(ctx context.Context, h *Host) context.Context {
	return context.WithValue(ctx, hostKey{}, h)
}

// HostOf returns the Host that WithHost put in ctx, or nil.
func HostOf(ctx context.Context) *Host {
	h, _ := ctx.Value(hostKey{}).(*Host)
	return h
}
