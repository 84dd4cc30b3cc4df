package main

import (
	"github.com/sluice/sluice/internal/cli/bench"
	"github.com/sluice/sluice/internal/job/flags"
)

const pipelineHelp = `usage: sluice bench pipeline [-n 4] [-nodes 1] [-slow D] [-size 4KiB] [-window 4096] [-time 1s] [-json] [RUNTIME FLAGS]

In each iteration, every rank but the last sends the next W messages: tasks with
arguments of S bytes. No rank waits for a reply until the time is up, so only the
runtime's back-pressure keeps a sender from filling memory. With -slow, the last rank
takes no messages for a while in each iteration, until the time is up.

Operations are messages. Each is checked as it arrives, since none is kept. The
result has each rank's peak resident memory.

  sluice bench pipeline -n 4 -slow 100ms -time 10s
`

// largestMessage keeps well within the limit of a task's argument.
const largestMessage = 16 << 20

func pipelineSuite(args []string) (*suite, error) {
	s := newSuite("pipeline", pipelineHelp, 4, 4096, "the messages in each iteration, `W`")
	sizes := s.sizeFlag("the bytes in each message (default 4KiB)", 4<<10)
	slow := s.Duration("slow", 0, "how long the last rank pauses in each iteration, `D`")
	if err := s.parse(args); err != nil {
		return nil, err
	}
	b := bench.Pipeline{Size: (*sizes)[0], Window: s.window, Slow: *slow}
	if b.Slow < 0 {
		return nil, usageError("-slow %v: use 0 or more, such as 100ms", b.Slow)
	}
	if b.Size > largestMessage {
		return nil, usageError("-size %s: a message has at most %s", flags.FormatSize(int64(b.Size)), flags.FormatSize(largestMessage))
	}
	s.needsPeer, s.rows = true, []bench.Measurement{b}
	return s, nil
}
