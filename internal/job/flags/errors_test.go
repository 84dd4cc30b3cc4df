package flags

import (
	"strings"
	"testing"
	"time"
)

func TestErrors(t *testing.T) {
	option := func(change func(*Settings)) input { return input{options: change} }
	tests := []struct {
		input
		// The message must start with opening, and contain advice after that.
		opening, advice string
	}{
		{input{args: "-gex:obcuont 4"}, "unknown flag -gex:obcuont", "did you mean -gex:obcount?"},
		{input{args: "--gex:OBCOUNT=4"}, "unknown flag -gex:OBCOUNT", "did you mean -gex:obcount?"},
		{input{args: "-gex:obcount160"}, "unknown flag", "did you mean -gex:obcount?"},
		{input{args: "-ll:obcount 4"}, "unknown flag", "did you mean -gex:obcount?"},
		{input{args: "-ll:gpus 4"}, "unknown flag", "did you mean -ll:gpu?"},
		{input{args: "-ll:net tcp"}, "unknown flag", "did you mean -ll:networks?"},
		{input{args: "-ll:force_kthread"}, "unknown flag", "did you mean -ll:force_kthreads?"},
		{input{args: "-wd:xyzzy"}, "unknown flag -wd:xyzzy", "one of -wd:warn, -wd:timeout"},

		{input{args: "-gex:obcount"}, "-gex:obcount needs a value", "write -gex:obcount N"},
		{input{args: "-gex:obcount= 4"}, "-gex:obcount needs a value", "write"},
		{input{args: "-gex:cksum -ll:cpu 2"}, "-gex:cksum needs a value", "0|1"},
		{input{args: "-logfile -- x"}, "-logfile needs a value", "FILE"},
		{input{args: "-ll:util"}, "-ll:util needs a value", "remove"},
		{input{args: "-ll:util in.dat"}, `-ll:util needs a number, not "in.dat"`, "remove"},

		{input{args: "-gex:obcount many"}, "-gex:obcount many: not a count", "whole number"},
		{input{args: "-gex:obcount -1"}, "-gex:obcount -1: a count cannot be negative", "whole number"},
		{input{args: "-gex:obcount 2000000"}, "-gex:obcount 2000000:", "0 to 1048576"},
		{input{args: "-gex:obcount 99999999999999999999"}, "-gex:obcount 9", "smaller"},
		{input{args: "-gex:obsize 256"}, "-gex:obsize 256:", "did you mean 256k?"},
		{input{args: "-gex:obsize 4095"}, "-gex:obsize 4095:", "4k to 1g"},
		{input{args: "-gex:obsize 1025m"}, "-gex:obsize 1025m:", "4k to 1g"},
		{input{env: "-gex:obsize 1g", args: "-gex:obcount 2048"}, "-gex:obcount 2048 and -gex:obsize 1 GiB (in SLUICE_ARGS)", "at most 1 TiB"},
		{input{args: "-gex:reclaim 2"}, "-gex:reclaim 2:", "1 for on or 0 for off"},
		{input{args: "-ll:gpu -1"}, "-ll:gpu -1:", "whole number"},
		{input{args: "-ll:gpu_ids 0,,1"}, "-ll:gpu_ids 0,,1:", "such as 0,2"},
		{input{args: "-ll:gpu_ids 0,-1"}, "-ll:gpu_ids 0,-1: device -1", "use 0 to"},
		{input{args: "-ll:gpu_ids 1,1"}, "-ll:gpu_ids 1,1: device 1 is listed twice", "once"},
		{input{args: "-ll:gpu 1 -ll:gpu_ids 0,1"}, "-ll:gpu 1 disagrees with -ll:gpu_ids 0,1", "one id for each"},
		{input{env: "-ll:gpu_ids 0", args: "-ll:gpu 2"}, "-ll:gpu 2 disagrees with -ll:gpu_ids 0 (in SLUICE_ARGS)", "one id"},
		{input{args: "-ll:csize -1"}, "-ll:csize -1:", "such as 256k"},
		{input{args: "-ll:tcp_streams 0"}, "-ll:tcp_streams 0:", "use 1 to 63"},
		{input{args: "-ll:tcp_streams 64"}, "-ll:tcp_streams 64:", "use 1 to 63"},
		{input{args: "-ll:inflight 0"}, "-ll:inflight 0:", "use 1 to"},
		{input{args: "-ll:networks tpc"}, "-ll:networks tpc:", "did you mean tcp?"},
		{input{args: "-ll:networks uxc"}, "-ll:networks uxc:", "did you mean ucx?"},
		{input{args: "-ll:ports 7000"}, "-ll:ports 7000: not a range", "as in 7000-7099"},
		{input{args: "-ll:ports 7000:7099"}, "-ll:ports 7000:7099: not a range", "as in 7000-7099"},
		{input{args: "-ll:ports 0-0"}, "-ll:ports 0-0: not a range", "as in 7000-7099"},
		{input{args: "-ll:ports 0-99"}, "-ll:ports 0-99:", "1 to 65535"},
		{input{args: "-ll:ports 7000-70000"}, "-ll:ports 7000-70000:", "1 to 65535"},
		{input{args: "-ll:ports 7099-7000"}, "-ll:ports 7099-7000:", "write 7000-7099"},
		{input{args: "-level dam=1"}, "-level dam=1:", "did you mean dma?"},
		{input{args: "-level dma=inof"}, "-level dma=inof:", "did you mean info?"},
		{input{args: "-level 8"}, "-level 8:", "0 to 7"},
		{input{args: "-level dma"}, "-level dma:", "dma=debug"},
		{input{args: "-logfile +"}, "-logfile +:", "+FILE"},
		{input{args: "-wd:timeout 0"}, "-wd:timeout 0:", "-wd:action warn"},
		{input{args: "-wd:warn -3"}, "-wd:warn -3: a time cannot be negative", "30s"},
		{input{args: "-wd:warn 5min"}, "-wd:warn 5min: not a time", "5m"},
		{input{args: "-wd:idle soon"}, "-wd:idle soon: not a time", "30s"},
		{input{args: "-wd:journal on"}, "-wd:journal on:", "takes a folder"},
		{input{args: "-wd:action frezee"}, "-wd:action frezee:", "did you mean freeze?"},

		{input{env: "-ll:cpu x", args: "-ll:cpu 2"}, "in SLUICE_ARGS: -ll:cpu x:", "whole number"},
		{input{env: "-ll:cpu", args: "2"}, "in SLUICE_ARGS: -ll:cpu needs a value", "write"},
		{input{env: "-logfile 'x"}, "in SLUICE_ARGS: a ' quote is never closed", "close it"},
		{input{env: "-- x"}, `in SLUICE_ARGS: "--"`, "remove"},
		{input{env: "gex:obcount 4"}, `in SLUICE_ARGS: "gex:obcount" is not a flag`, "did you mean -gex:obcount?"},

		{option(func(s *Settings) { s.BufferCount = -1 }), "option BufferCount (-gex:obcount):", "use 0 to"},
		{option(func(s *Settings) { s.BufferSize = 0 }), "option BufferSize", "4k to 1g"},
		{option(func(s *Settings) { s.CPUs = -1 }), "option CPUs", "use 0 to"},
		{option(func(s *Settings) { s.GPUs = -2 }), "option GPUs", "use 0 to"},
		{option(func(s *Settings) { s.GPUs, s.GPUIDs = 2, []int{0} }), "-ll:gpu 2 (option GPUs) disagrees", "one id"},
		{option(func(s *Settings) { s.HostLimit = -2 }), "option HostLimit", "-1 to grow"},
		{option(func(s *Settings) { s.GPULimit = -2 }), "option GPULimit", "-1 to grow"},
		{option(func(s *Settings) { s.Networks = []string{"tpc"} }), "option Networks", "did you mean tcp?"},
		{option(func(s *Settings) { s.Ports.Low = 7000 }), "option Ports", "1 to 65535"},
		{option(func(s *Settings) { s.InFlight = 0 }), "option InFlight", "use 1 to"},
		{option(func(s *Settings) { s.Warn = -time.Second }), "option WarnAfter", "above zero"},
		{option(func(s *Settings) { s.Action = "" }), "option VerdictAction", "exit, error, warn, freeze"},
	}
	for _, test := range tests {
		_, err := test.parse()
		if err == nil {
			t.Errorf("%v: no error, want %q", test.input, test.opening)
			continue
		}
		if rest, ok := strings.CutPrefix(err.Error(), test.opening); !ok || !strings.Contains(rest, test.advice) {
			t.Errorf("%v: got %q, want %q and then %q", test.input, err, test.opening, test.advice)
		}
	}
}
