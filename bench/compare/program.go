package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// A contender is one program at one setting.
type contender struct {
	// who is its name in a table, and setting that for -s.
	who, setting string
	// line is its command. $SLUICE is the sluice to measure, $BUILT the folder of the
	// peers' programs, $PREFIX that of Open MPI and UCX, and $SECONDS the time to measure.
	// $CPU0 and $CPU1 are two CPUs to bind to.
	// For a program that cannot watch the time, $COUNT is about as many copies of 1 MiB.
	line string
	// server, if not empty, is a command that must be listening first.
	server string
	env    []string
	// read finds the operations a second in its output.
	read func(output []byte) (float64, error)
}

// A report is what Sluice and the peers' programs print.
type report struct {
	OpsPerSecond    float64 `json:"ops_per_s"`
	OpsPerCPUSecond float64 `json:"ops_per_cpu_s"`
	Path            string  `json:"path"`
}

// readReport takes the last line, since UCX logs to standard output. It refuses a rate
// on another path than the one meant, which would mislead.
func readReport(output []byte, path string) (r report, err error) {
	output = bytes.TrimSpace(output)
	switch err := json.Unmarshal(output[bytes.LastIndexByte(output, '\n')+1:], &r); {
	case err != nil:
		return r, fmt.Errorf("reading its result: %w", err)
	case r.Path != path:
		return r, fmt.Errorf("it took the path %q and not %q", r.Path, path)
	case r.OpsPerSecond <= 0:
		return r, errNoRate
	}
	return r, nil
}

var errNoRate = errors.New("it printed no rate")

func readRate(path string) func([]byte) (float64, error) {
	return func(output []byte) (float64, error) {
		r, err := readReport(output, path)
		return r.OpsPerSecond, err
	}
}

func readCPURate(path string) func([]byte) (float64, error) {
	return func(output []byte) (float64, error) {
		r, err := readReport(output, path)
		if err == nil && r.OpsPerCPUSecond <= 0 {
			err = errNoRate
		}
		return r.OpsPerCPUSecond, err
	}
}

// readPerftest reads "ucx_perftest -f -v", whose last figure is the overall message rate.
func readPerftest(output []byte) (float64, error) {
	text := strings.TrimSpace(string(output))
	rate, err := strconv.ParseFloat(text[strings.LastIndexByte(text, ',')+1:], 64)
	if err != nil || rate <= 0 {
		return 0, errNoRate
	}
	return rate, nil
}
