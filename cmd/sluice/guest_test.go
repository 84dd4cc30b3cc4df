package main

import (
	"os"
	"testing"
)

func TestAWarningToAClosedPipeDoesNotEndTheRank(t *testing.T) {
	// The filter names no rank of the job, which draws a warning. The other line logs each copy.
	for _, flags := range []string{"-wd:diagnose 7", "-level dma=1 -logfile stdout"} {
		reader, writer, err := os.Pipe()
		check(t, err)
		check(t, reader.Close())
		c := sluice(t, "print-nothing "+flags)
		c.Stdout, c.Stderr = writer, writer
		c.succeeds()
		check(t, writer.Close())
	}
}
