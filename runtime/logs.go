package runtime

import (
	"log/slog"

	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/observe/logging"
)

// openLogs opens the rank's log. Rank 0 says there what the flags leave without effect.
func (b *builder) openLogs(logger *slog.Logger, notice string) (err error) {
	levels, file := b.settings.Levels, b.settings.LogFile
	if !b.settings.Diagnoses(b.Rank()) {
		levels, file = levels.Quiet(), ""
	}
	if logger != nil && file == "" {
		b.logs = logging.Relay(b.Rank(), levels, logger, b.env.stderr)
	} else if b.logs, err = logging.Open(b.Rank(), levels, file, b.env.stderr); err != nil {
		return err
	}
	b.onFailure(b.logs.Close)
	logs, exit := b.logs, b.env.exit
	b.env.exit = func(status int) {
		logs.BeforeExit()
		exit(status)
	}
	if b.Rank() != 0 {
		return nil
	}
	log := b.logs.Logger(flags.LogRuntime)
	for _, text := range []string{b.job.Notice, notice} {
		if text != "" {
			log.Warn(text)
		}
	}
	if !b.settings.Ranks.HasAny(b.Size()) {
		log.Warn("-wd:diagnose names no rank of this job, so none keeps logs, traces or a journal", "ranks", b.Size())
	}
	return nil
}
