package main

import (
	"github.com/sluice/sluice/internal/cli/bench"
)

const pingpongHelp = `usage: sluice bench pingpong [-n 2] [-nodes 1] [-window 1] [-time 1s] [-json] [RUNTIME FLAGS]

Rank 0 spawns an empty task on rank 1, waits for it, and repeats: an operation is a
whole round trip. With more than two ranks, each does so to the next in a ring.

  sluice bench pingpong -nodes 2
`

const tasksHelp = `usage: sluice bench tasks [-n 1] [-nodes 1] [-window 64] [-time 1s] [-json] [RUNTIME FLAGS]

Each rank spawns W empty tasks on itself, waits for all, and repeats.

  sluice bench tasks -window 1024 -ll:cpu 2
`

const taskWindowHelp = "the tasks in flight, `W`"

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
