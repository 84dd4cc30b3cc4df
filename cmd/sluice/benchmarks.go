package main

import (
	"cmp"
	"errors"
	"slices"

	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/internal/cli/bench"
)

const copyHelp = `usage: sluice bench copy [-n 2] [-nodes 1] [-size S] [-window W] [-buffers B] [-planned] [-held] [-backlog P]
                         [-mem MEMORY] [-time 1s] [-json] [RUNTIME FLAGS]

Rank 0 submits W copies of S bytes to rank 1, waits for all of them, and repeats. With
more than two ranks, every rank copies to the next one in a ring. The data is verified
afterwards. Without -size, the command measures a range of sizes and prints a row, or
a line of JSON, for each.

  sluice bench copy -nodes 2 -size 7200 -window 64
`

// windowBytes limits the bytes in flight when -window is not given.
const windowBytes = 64 << 20

func copySuite(args []string) (*suite, error) {
	s := newSuite("copy", copyHelp, 2, 64, "the number of copies in flight, `W`; the default is lowered to keep them within 64 MiB")
	sizes := s.sizeFlag("the bytes in each copy", 8, 64, 512, 4<<10, 32<<10, 256<<10, 1<<20, 8<<20, 64<<20)
	buffers := s.Int("buffers", 0, "the number of source and of destination buffers, `B`, which the copies use in turn (default: one for each copy in flight)")
	var style bench.Style
	s.BoolVar(&style.Planned, "planned", false, "plan each copy once, and start its plan in every window")
	s.BoolVar(&style.Held, "held", false, "make the copies of each window wait for an event, which fires once all are submitted")
	backlog := s.Int("backlog", 0, "keep `P` more copies waiting for an event during the whole measurement")
	s.copiesRegions = true
	if err := s.parse(args); err != nil {
		return nil, err
	}
	if s.given("buffers") && *buffers < 1 {
		return nil, usageError("-buffers %d: use 1 or more", *buffers)
	}
	if *backlog < 0 {
		return nil, usageError("-backlog %d: use 0 or more", *backlog)
	}
	// The copies to one peer may use only a share of -ll:inflight. The copies of -held and -backlog wait for a user
	// event. They cannot complete and make room, so the submit would block forever if they exceeded that share.
	if pending := float64(*backlog) + float64(s.window); (style.Held || *backlog > 0) && 2*pending > float64(s.inFlight) {
		return nil, usageError("%.0f pending copies need -ll:inflight %.0f; raise it, or lower -window or -backlog", pending, 2*pending)
	}
	for _, size := range *sizes {
		b := bench.Copy{Size: size, Window: s.window, Memory: s.memory, Style: style, Backlog: *backlog}
		if !s.given("window") {
			b.Window = min(b.Window, max(windowBytes/max(size, 1), 1))
		}
		b.Buffers = min(cmp.Or(*buffers, b.Window), b.Window)
		s.rows = append(s.rows, b)
	}
	return s, nil
}

const faceHelp = `usage: sluice bench face [-n 2] [-nodes 1] [-axis x|y|z] [-window 1] [-mem MEMORY] [-time 1s] [-json] [RUNTIME FLAGS]

Each rank has a cube of 256x256x256 float64. Rank 0 copies the last face of its cube
along an axis to the first face of rank 1's cube, waits, and repeats. With more than two
ranks, every rank copies to the next one in a ring. The data is verified afterwards.

In both cubes, the x face is 65,536 separate elements, the y face is 256 contiguous runs
of 2 KiB, and the z face is one run of 512 KiB. Without -axis, all three are measured.

  sluice bench face -nodes 2 -axis x
`

func faceSuite(args []string) (*suite, error) {
	s := newSuite("face", faceHelp, 2, 1, "the number of copies in flight, `W`; each copies a different layer of the cube")
	axes := []string{"x", "y", "z"}
	s.Func("axis", "the `AXIS` that is perpendicular to the face: x, y or z", func(text string) error {
		axes = []string{text}
		if !slices.Contains(bench.Axes, text) {
			return errors.New("use x, y or z")
		}
		return nil
	})
	s.copiesRegions = true
	if err := s.parse(args); err != nil {
		return nil, err
	}
	if s.window > bench.MaxFaces {
		return nil, usageError("-window %d: the cube has room for at most %d faces in flight", s.window, bench.MaxFaces)
	}
	for _, axis := range axes {
		s.rows = append(s.rows, bench.Face{Dimension: slices.Index(bench.Axes, axis), Window: s.window, Memory: s.memory})
	}
	return s, nil
}

const fanoutHelp = `usage: sluice bench fanout [-n 3] [-nodes 1] [-size 8] [-window 64] [-mem MEMORY] [-time 1s] [-json] [RUNTIME FLAGS]

Rank 0 submits W copies of S bytes to each of the other ranks, waits for all of them,
and repeats. The data is verified afterwards. The command prints the rate, and the CPU
time that rank 0 spends on each copy, in all its threads and in the kernel. Unlike the
rate, that figure does not depend on how long the other ranks wait for a core.

  sluice bench fanout -n 65 -nodes 65
`

func fanoutSuite(args []string) (*suite, error) {
	s := newSuite("fanout", fanoutHelp, 3, 64, "the number of copies in flight to each rank, `W`")
	sizes := s.sizeFlag("the bytes in each copy", 8)
	s.copiesRegions = true
	if err := s.parse(args); err != nil {
		return nil, err
	}
	s.needsPeer = true
	s.rows = []bench.Measurement{bench.Fanout{Size: (*sizes)[0], Window: s.window, Memory: s.memory}}
	return s, nil
}

const signalHelp = `usage: sluice bench signal [-nodes 1] [-window 1] [-mem MEMORY] [-time 1s] [-json] [RUNTIME FLAGS]

Rank 0 copies 8 B to rank 1, and the copy adds to a counter there. Rank 1 waits for that
counter, and copies the bytes back in the same way. The rate counts whole round trips.
The data is verified afterwards.

  sluice bench signal -nodes 2
`

func signalSuite(args []string) (*suite, error) {
	s := newSuite("signal", signalHelp, 2, 1, "the number of round trips in flight, `W`")
	s.copiesRegions, s.needsPair = true, true
	if err := s.parse(args); err != nil {
		return nil, err
	}
	s.rows = []bench.Measurement{bench.Signal{Window: s.window, Memory: s.memory}}
	return s, nil
}

const pingpongHelp = `usage: sluice bench pingpong [-n 2] [-nodes 1] [-window 1] [-time 1s] [-json] [RUNTIME FLAGS]

Rank 0 spawns an empty task on rank 1, waits for it, and repeats. The rate counts whole
round trips. With more than two ranks, every rank spawns tasks on the next one in a ring.

  sluice bench pingpong -nodes 2
`

const tasksHelp = `usage: sluice bench tasks [-n 1] [-nodes 1] [-window 64] [-time 1s] [-json] [RUNTIME FLAGS]

Each rank spawns W empty tasks on itself, waits for all of them, and repeats.

  sluice bench tasks -window 1024 -ll:cpu 2
`

const taskWindowHelp = "the number of tasks in flight, `W`"

func pingpongSuite(args []string) (*suite, error) {
	return taskSuite(newSuite("pingpong", pingpongHelp, 2, 1, taskWindowHelp), true, args)
}

func tasksSuite(args []string) (*suite, error) {
	return taskSuite(newSuite("tasks", tasksHelp, 1, 64, taskWindowHelp), false, args)
}

func taskSuite(s *suite, remote bool, args []string) (*suite, error) {
	if err := s.parse(args); err != nil {
		return nil, err
	}
	s.needsPeer = remote
	s.rows = []bench.Measurement{bench.Tasks{Window: s.window, Remote: remote}}
	return s, nil
}

const pipelineHelp = `usage: sluice bench pipeline [-n 4] [-nodes 1] [-slow D] [-size 4KiB] [-window 4096] [-time 1s] [-json] [RUNTIME FLAGS]

In each iteration, every rank except the last sends W messages to the next rank. A
message is a task with an argument of S bytes. No rank waits for a reply until the
time is up, so only the runtime's back-pressure keeps a sender from filling memory.
With -slow, the last rank pauses once in each iteration, until the time is up.

The rate counts messages. Each message is verified when it arrives and is then
discarded. The result includes each rank's peak resident memory.

  sluice bench pipeline -n 4 -slow 100ms -time 10s
`

// largestMessage is well below the size limit of a task's argument.
const largestMessage = 16 << 20

func pipelineSuite(args []string) (*suite, error) {
	s := newSuite("pipeline", pipelineHelp, 4, 4096, "the number of messages in each iteration, `W`")
	sizes := s.sizeFlag("the bytes in each message", 4<<10)
	slow := s.Duration("slow", 0, "how long the last rank pauses in each iteration, `D`")
	if err := s.parse(args); err != nil {
		return nil, err
	}
	b := bench.Pipeline{Size: (*sizes)[0], Window: s.window, Slow: *slow}
	if b.Slow < 0 {
		return nil, usageError("-slow %v: use 0 or more, such as 100ms", b.Slow)
	}
	if b.Size > largestMessage {
		return nil, usageError("-size %s: a message has at most %s", format.Bytes(int64(b.Size)), format.Bytes(largestMessage))
	}
	s.needsPeer, s.rows = true, []bench.Measurement{b}
	return s, nil
}
