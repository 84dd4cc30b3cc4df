package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/cli/launch"
)

const benchHelp = `usage: sluice bench NAME [-n N] [-nodes K] [-window W] [-mem host|gpu] [-time 1s] [-json] [RUNTIME FLAGS]

  copy      contiguous copies from one rank to another
  face      copies of a face of a 256x256x256 float64 cube
  fanout    copies from one rank to all the others, and their cost in CPU time
  alltoall  exchanges in which every rank copies to every rank
  pingpong  an empty task on another rank, there and back
  tasks     empty tasks on the rank that spawns them
  pipeline  senders that never wait for a reply, and the memory that takes

"sluice bench NAME -h" describes one.

  sluice bench copy -size 7200 -nodes 2
`

// benchmarks has the function that reads each one's command line.
var benchmarks = map[string]func(args []string) (*suite, error){
	"copy":     copySuite,
	"face":     faceSuite,
	"fanout":   fanoutSuite,
	"alltoall": alltoallSuite,
	"pingpong": pingpongSuite,
	"tasks":    tasksSuite,
	"pipeline": pipelineSuite,
}

func benchCommand(args []string) error {
	if len(args) > 0 && slices.Contains([]string{"-h", "--h", "-help", "--help"}, args[0]) {
		_, err := fmt.Print(benchHelp)
		return err
	}
	if len(args) == 0 || benchmarks[args[0]] == nil {
		return usageError("bench needs the name of a benchmark, as in: sluice bench copy -size 7200\n\n%s", strings.TrimSpace(benchHelp))
	}
	s, err := benchmarks[args[0]](args[1:])
	if err != nil {
		return err
	}
	if isRank() {
		return s.join(s.run)
	}
	if err := s.checkJob(s.ranks); err != nil {
		return err
	}
	if err := s.checkMemory(); err != nil {
		return err
	}
	return s.launch(launch.Config{Stdout: os.Stdout, Stderr: os.Stderr})
}
