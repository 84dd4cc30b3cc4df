package flags

import (
	stdflag "flag"
	"fmt"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/job/topology"
	"github.com/sluice/sluice/internal/net/transport"
)

// A flag is one of Sluice's own flags. Each takes exactly one value.
type flag struct {
	name   string
	option string // The name of the equivalent Go option in package runtime.

	// These make up the flag's line in the help.
	arg, help, byDefault string

	// set parses the flag's value into the parser's settings.
	set func(p *parser, text string) error
	// check, if it is not nil, validates the setting and may normalize it. It is separate from set because Go options
	// need validation but no parsing.
	check func(p *parser) error
}

// parser.reconcile refers to these flags by name.
const (
	flagBufferCount = "-gex:obcount"
	flagBufferSize  = "-gex:obsize"
	flagGPUs        = "-ll:gpu"
	flagGPUIDs      = "-ll:gpu_ids"
)

var table = []flag{
	{
		name: flagBufferCount, option: "BufferCount",
		arg: "N", help: "output buffers per rank; 0 means 1", byDefault: "64",
		set:   into(parseCount, func(s *Settings) *int { return &s.BufferCount }),
		check: func(p *parser) error { return checkRange(p.BufferCount, 0, maxBufferCount) },
	},
	{
		name: flagBufferSize, option: "BufferSize",
		arg: "SIZE", help: "bytes in each output buffer, 4k to 1g", byDefault: "256k",
		set:   into(sizeIn(1), func(s *Settings) *int64 { return &s.BufferSize }),
		check: func(p *parser) error { return checkBufferSize(p.BufferSize) },
	},
	{
		name: "-gex:reclaim", option: "Reclaim",
		arg: "0|1", help: "0 lets a flow keep its buffer for good, as Realm does", byDefault: "1",
		set: into(parseSwitch, func(s *Settings) *bool { return &s.Reclaim }),
	},
	{
		name: "-gex:bindcuda", option: "BindCUDA",
		arg: "0|1", help: "0 always stages GPU data through host memory", byDefault: "1",
		set: into(parseSwitch, func(s *Settings) *bool { return &s.BindCUDA }),
	},
	{
		name: "-gex:batch", option: "Batch",
		arg: "0|1", help: "pack small copies into one write", byDefault: "1",
		set: into(parseSwitch, func(s *Settings) *bool { return &s.Batch }),
	},
	{
		name: "-gex:cksum", option: "Checksum",
		arg: "0|1", help: "check frames with CRC32C", byDefault: "0",
		set: into(parseSwitch, func(s *Settings) *bool { return &s.Checksum }),
	},
	{
		name: "-ll:cpu", option: "CPUs",
		arg: "N", help: "tasks that run at a time, and threads that share large copies", byDefault: "from the host",
		set:   into(parseCount, func(s *Settings) *int { return &s.CPUs }),
		check: func(p *parser) error { return checkRange(p.CPUs, 0, maxCPUs) },
	},
	{
		name: flagGPUs, option: "GPUs",
		arg: "N", help: "GPUs of this rank", byDefault: "from the host",
		set:   into(parseCount, func(s *Settings) *int { return &s.GPUs }),
		check: (*parser).checkGPUs,
	},
	{
		name: flagGPUIDs, option: "GPUIDs",
		arg: "I,J,...", help: "which GPUs, by CUDA device number", byDefault: "from the host",
		set:   into(parseIDs, func(s *Settings) *[]int { return &s.GPUIDs }),
		check: func(p *parser) error { return checkIDs(p.GPUIDs) },
	},
	{
		name: "-ll:csize", option: "HostLimit",
		arg: "SIZE", help: "cap on host regions; a bare number is MiB", byDefault: "no cap",
		set:   into(sizeIn(mib), func(s *Settings) *int64 { return &s.HostLimit }),
		check: func(p *parser) error { return checkLimit(p.HostLimit) },
	},
	{
		name: "-ll:fsize", option: "GPULimit",
		arg: "SIZE", help: "cap on GPU regions; a bare number is MiB", byDefault: "no cap",
		set:   into(sizeIn(mib), func(s *Settings) *int64 { return &s.GPULimit }),
		check: func(p *parser) error { return checkLimit(p.GPULimit) },
	},
	{
		name: "-ll:networks", option: "Networks",
		arg: "LIST", help: "any of shm,ucx,tcp", byDefault: "best available",
		set:   func(p *parser, text string) error { return p.chooseNetworks(strings.Split(text, ",")) },
		check: (*parser).checkNetworks,
	},
	{
		name: "-ll:interfaces", option: "Interfaces",
		arg: "LIST", help: "where to listen: names (ib*), subnets, ^ to exclude", byDefault: "all but container bridges",
		set:   into(parseList, func(s *Settings) *[]string { return &s.Interfaces }),
		check: func(p *parser) error { return topology.Check(p.Interfaces) },
	},
	{
		// Realm's -ll:streams counts CUDA streams.
		name: "-ll:tcp_streams", option: "TCPStreams",
		arg: "N", help: "connections for large copies, per peer and interface", byDefault: "1",
		set:   into(parseCount, func(s *Settings) *int { return &s.TCPStreams }),
		check: func(p *parser) error { return checkRange(p.TCPStreams, 1, MaxBulkConnections) },
	},
	{
		name: "-ll:ports", option: "Ports",
		arg: "LOW-HIGH", help: "the TCP ports to listen on, such as 7000-7099", byDefault: transport.AnyPort,
		set:   into(transport.ParsePorts, func(s *Settings) *transport.Ports { return &s.Ports }),
		check: func(p *parser) error { return p.Ports.Check() },
	},
	{
		name: "-ll:tls", option: "TLS",
		arg: "0|1", help: "encrypt connections over TCP", byDefault: "0",
		set: into(parseSwitch, func(s *Settings) *bool { return &s.TLS }),
	},
	{
		name: "-ll:inflight", option: "InFlight",
		arg: "N", help: "operations in flight per rank before submitting blocks", byDefault: "32768",
		set:   into(parseCount, func(s *Settings) *int { return &s.InFlight }),
		check: func(p *parser) error { return checkRange(p.InFlight, 1, maxInFlight) },
	},
	{
		name: "-level", option: "LogLevels",
		arg: "LIST", help: "log levels, such as info or dma=1,xplan=1", byDefault: "warning",
		set: (*parser).setLevels,
	},
	{
		name: "-logfile", option: "LogFile",
		arg: "FILE", help: "where logs go; % is the rank, a leading + appends", byDefault: "stderr",
		set:   into(verbatim, func(s *Settings) *string { return &s.LogFile }),
		check: func(p *parser) error { return checkLogFile(p.LogFile) },
	},
	{
		name: "-wd:warn", option: "WarnAfter",
		arg: "TIME", help: "silence before the watchdog warns", byDefault: "10s",
		set:   into(parseDuration, func(s *Settings) *time.Duration { return &s.Warn }),
		check: func(p *parser) error { return checkTimeLimit(p.Warn) },
	},
	{
		name: "-wd:timeout", option: "StallTimeout",
		arg: "TIME", help: "silence before the watchdog gives a verdict", byDefault: "60s",
		set:   into(parseDuration, func(s *Settings) *time.Duration { return &s.Timeout }),
		check: func(p *parser) error { return checkTimeLimit(p.Timeout) },
	},
	{
		name: "-wd:action", option: "VerdictAction",
		arg: "WORD", help: "on a verdict: exit, error, warn or freeze", byDefault: ActionExit,
		set:   into(verbatim, func(s *Settings) *string { return &s.Action }),
		check: func(p *parser) error { return checkAction(p.Action) },
	},
	{
		name: "-wd:report", option: "ReportFile",
		arg: "FILE", help: "where the JSON report goes on a verdict", byDefault: "none",
		set: into(verbatim, func(s *Settings) *string { return &s.Report }),
	},
	{
		name: "-wd:diagnose", option: "DiagnoseRanks",
		arg: "LIST", help: "ranks that keep logs, traces and journals, such as 10,5-8,128", byDefault: allRanks,
		set: into(ParseRanks, func(s *Settings) *Ranks { return &s.Ranks }),
	},
	{
		name: "-wd:idle", option: "IdleTimeout",
		arg: "TIME", help: "how long the job may wait for the application before a verdict", byDefault: "off",
		set: into(parseDurationOrOff, func(s *Settings) *time.Duration { return &s.Idle }),
		check: func(p *parser) error {
			if p.Idle == 0 {
				return nil
			}
			return checkTimeLimit(p.Idle)
		},
	},
	{
		name: "-wd:grace", option: "ExitGrace",
		arg: "TIME", help: "how long a rank may clean up after a verdict before it is ended", byDefault: "2s",
		set: into(parseDuration, func(s *Settings) *time.Duration { return &s.Grace }),
		check: func(p *parser) error {
			if p.Grace < DefaultGrace {
				return fmt.Errorf("%v is too short for the report to reach every rank; use %v or more", p.Grace, DefaultGrace)
			}
			return nil
		},
	},
	{
		name: "-wd:journal", option: "Journal",
		arg: "DIR", help: "record from the start, in DIR/sluice-JOB; off records nothing", byDefault: "on trouble, here",
		set: into(parseJournal, func(s *Settings) *string { return &s.Journal }),
	},
}

// into returns a flag's set function, which parses the value and stores it in one field of Settings.
func into[T any](parse func(string) (T, error), field func(*Settings) *T) func(*parser, string) error {
	return func(p *parser, text string) (err error) {
		*field(&p.Settings), err = parse(text)
		return err
	}
}

func lookup(name string) *flag {
	for i := range table {
		if table[i].name == name {
			return &table[i]
		}
	}
	return nil
}

// Usage returns the help for the runtime's flags, as one indented line for each, with no heading.
func Usage() string {
	var b strings.Builder
	for _, f := range table {
		fmt.Fprintf(&b, "  %-20s %s (default: %s)\n", f.name+" "+f.arg, f.help, f.byDefault)
	}
	return b.String()
}

// Define adds Sluice's flags to a FlagSet. It returns a function that lists the flags that the set has parsed, as
// arguments for Parse.
func Define(set *stdflag.FlagSet) func() []string {
	var given []string
	for _, f := range table {
		set.Func(f.name[1:], fmt.Sprintf("`%s`: %s (default: %s)", f.arg, f.help, f.byDefault), func(text string) error {
			given = append(given, f.name+"="+text)
			return nil
		})
	}
	return func() []string { return given }
}
