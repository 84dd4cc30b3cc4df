package runtime

import (
	"context"
	"os"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/observe/logging"
)

// Interfaces is -ll:interfaces: where the rank listens, as in "ib*" or "10.1.0.0/16".
func Interfaces(patterns ...string) Option {
	return set(func(s *flags.Settings) { s.Interfaces = patterns })
}

// Ports is -ll:ports: the rank listens only on the TCP ports from low to high, both included.
func Ports(low, high int) Option {
	return set(func(s *flags.Settings) { s.Ports = transport.Ports{Low: low, High: high} })
}

// TLS is -ll:tls: whether connections over TCP are encrypted.
func TLS(on bool) Option { return set(func(s *flags.Settings) { s.TLS = on }) }

// Rendezvous makes the process a rank of a job that the application has brought together
// by its own means, such as MPI. It joins no launcher's job.
//
// Init calls allGather once, from the calling goroutine. It should return when ctx ends. Like
// MPI_Allgather it must fill all with every rank's own, in order; those are of one length.
// The job's secret passes through it, so set SLUICE_TOKEN too if others can listen in.
func Rendezvous(rank, size int, allGather func(ctx context.Context, own, all []byte) error) Option {
	return infallible(func(o *options) {
		o.job = func(context.Context) (rendezvous.Job, error) {
			// This process needs no claim to join, but its children must not find the launcher's rank free.
			_ = rendezvous.Claim(os.Getenv)
			return rendezvous.Gathered(rank, size, allGather, os.Getenv)
		}
	})
}

func launchedJob(ctx context.Context) (rendezvous.Job, error) {
	if err := rendezvous.Claim(os.Getenv); err != nil {
		return rendezvous.Job{}, err
	}
	return rendezvous.Detect(ctx, os.Getenv)
}

// findJob comes before the settings, so that a launcher hears of a rank which then refuses them.
func findJob(ctx context.Context, args []string, given []Option) (rendezvous.Job, error) {
	o := options{Settings: flags.Defaults(), job: launchedJob}
	for _, option := range given {
		if option.apply != nil {
			_ = option.apply(&o) // configure reports it.
		}
	}
	s := flags.Defaults()
	if parsed, err := flags.Parse(o.Settings, os.Getenv("SLUICE_ARGS"), slices.Concat(o.parsed, args)); err == nil {
		s = parsed.Settings
	}
	ctx, cancel := context.WithTimeout(ctx, max(startTime, s.Timeout))
	defer cancel()
	ctx, stop := rendezvous.Watch(ctx, s.Warn, logging.Stderr())
	defer stop()
	job, err := o.job(ctx)
	if err != nil {
		return job, fault.New(fault.Usage, "%w", err)
	}
	return job, nil
}
