package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// A program is Sluice or a baseline, at one setting.
type program struct {
	// who is the program's name in the table, and setting is the name by which -s selects it.
	who, setting string
	// line is the command line, in which these variables are expanded:
	//
	//	$SLUICE       the sluice program to measure
	//	$BUILT        the folder of the baseline programs
	//	$PREFIX       the folder of Open MPI and UCX
	//	$PYTHON       a Python that has NumPy, mpi4py and Sluice
	//	$BINDINGS     the folder of the Python programs
	//	$CPU0, $CPU1  two CPUs to bind to
	//	$SECONDS      how long to measure
	//	$COUNT        about how many copies of 1 MiB take that long, for a program that takes no duration
	line string
	// If server is not empty, it is a command that must be listening before line is run.
	server string
	env    []string
	// read parses the operations per second from the program's output.
	read func(output []byte) (float64, error)
}

// A report is what Sluice and the baseline programs print.
type report struct {
	OpsPerSecond    float64 `json:"ops_per_s"`
	OpsPerCPUSecond float64 `json:"ops_per_cpu_s"`
	Path            string  `json:"path"`
}

// readReport parses the last line of the output, because UCX also logs to standard output. It returns an error if the
// copies took a different path than the row is meant to measure.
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
