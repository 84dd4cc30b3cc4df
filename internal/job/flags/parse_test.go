package flags

import (
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testing/testenv"
)

// An input gives Parse its three sources.
type input struct {
	options func(*Settings)
	env     string
	args    string // Split at spaces.
}

func (in input) parse() (Result, error) {
	return Parse(defaultsWith(in.options), in.env, strings.Fields(in.args))
}

func (in input) mustParse(t *testing.T) Result {
	t.Helper()
	result, err := in.parse()
	testenv.Check(t, err)
	return result
}

func (in input) String() string { return strings.TrimSpace(in.env + " | " + in.args) }

func defaultsWith(change func(*Settings)) Settings {
	s := Defaults()
	if change != nil {
		change(&s)
	}
	return s
}

func TestRealmCommandLine(t *testing.T) {
	const line = "-ll:force_kthreads -lg:inorder 1 -gex:obcount 160 -gex:bindcuda 0 -level dma=1,xplan=1,gpudma=1"
	for _, in := range []input{{args: line}, {env: line}} {
		got := in.mustParse(t)
		if want := []string{"-lg:inorder", "1"}; !slices.Equal(got.Rest, want) {
			t.Errorf("%v: left %q, want %q", in, got.Rest, want)
		}
		if s := got.Settings; s.BufferCount != 160 || s.BindCUDA {
			t.Errorf("%v: settings are %+v", in, s)
		}
		for _, category := range []string{LogDMA, LogPlan, LogGPU} {
			if level := got.Settings.Levels.Level(category); level != slog.LevelDebug {
				t.Errorf("%v: %s logs at %v", in, category, level)
			}
		}
		if !strings.HasSuffix(got.Notice, ": -ll:force_kthreads") {
			t.Errorf("%v: notice is %q", in, got.Notice)
		}
	}
}

func TestSettings(t *testing.T) {
	twoGPUs := func(s *Settings) { s.GPUs, s.GPUIDs = 2, []int{3, 1} }
	tests := []struct {
		input
		want func(*Settings)
	}{
		{input{}, nil},
		{input{args: "-gex:obcount 7"}, func(s *Settings) { s.BufferCount = 7 }},
		{input{args: "-gex:obcount=7"}, func(s *Settings) { s.BufferCount = 7 }},
		{input{args: "--gex:obcount 7"}, func(s *Settings) { s.BufferCount = 7 }},
		{input{args: "-gex:obcount 3 --gex:obcount=7"}, func(s *Settings) { s.BufferCount = 7 }},
		{input{args: "-gex:obcount 0"}, func(s *Settings) { s.BufferCount = 1 }},
		{input{options: func(s *Settings) { s.BufferCount = 0 }}, func(s *Settings) { s.BufferCount = 1 }},
		{input{args: "-gex:obsize 4097"}, func(s *Settings) { s.BufferSize = 4097 }},
		{input{args: "-gex:obsize 1g"}, func(s *Settings) { s.BufferSize = gib }},
		{input{args: "-gex:reclaim 0"}, func(s *Settings) { s.Reclaim = false }},
		{input{args: "-gex:bindcuda false"}, func(s *Settings) { s.BindCUDA = false }},
		{input{args: "-gex:batch off"}, func(s *Settings) { s.Batch = false }},
		{input{args: "-gex:cksum 1"}, func(s *Settings) { s.Checksum = true }},
		{input{args: "-ll:tcp_streams 4"}, func(s *Settings) { s.TCPStreams = 4 }},
		{input{args: "-ll:cpu 3 -ll:gpu 0 -ll:inflight 1"}, func(s *Settings) { s.CPUs, s.GPUs, s.InFlight = 3, 0, 1 }},
		{input{args: "-ll:csize 512 -ll:fsize 3.5g"}, func(s *Settings) { s.HostLimit, s.GPULimit = 512*mib, 3584*mib }},
		{input{args: "-ll:networks tcp,shm,tcp,ucx"}, func(s *Settings) { s.Networks = []string{TCP, SHM, UCX} }},
		{input{args: "-logfile +log_%.txt -wd:report=-r.json"}, func(s *Settings) { s.LogFile, s.Report = "+log_%.txt", "-r.json" }},
		{input{args: "-wd:journal 0"}, func(s *Settings) { s.Journal = JournalOff }},
		{input{args: "-wd:journal ./0"}, func(s *Settings) { s.Journal = "./0" }},
		{input{args: "-wd:action freeze"}, func(s *Settings) { s.Action = ActionFreeze }},
		{input{args: "-wd:warn 0.5 -wd:timeout 1m30s"}, func(s *Settings) { s.Warn, s.Timeout = time.Second/2, 90*time.Second }},
		{input{args: "-wd:timeout 2"}, func(s *Settings) { s.Warn, s.Timeout = 2*time.Second, 2*time.Second }},
		{input{env: `-logfile "my logs/%.log"`}, func(s *Settings) { s.LogFile = "my logs/%.log" }},

		// Precedence.
		{
			input{
				options: func(s *Settings) { s.BufferCount, s.CPUs, s.InFlight = 2, 2, 2 },
				env:     "-ll:cpu 3 -ll:inflight 3",
				args:    "-ll:inflight 4",
			},
			func(s *Settings) { s.BufferCount, s.CPUs, s.InFlight = 2, 3, 4 },
		},
		// A timeout that is overridden must not have lowered the warning time.
		{input{env: "-wd:timeout 1", args: "-wd:timeout 60"}, nil},

		// The count of GPUs and their list.
		{input{args: "-ll:gpu_ids 3,1"}, twoGPUs},
		{input{args: "-ll:gpu_ids 3,1 -ll:gpu 2"}, twoGPUs},
		{input{env: "-ll:gpu 8", args: "-ll:gpu_ids 3,1"}, twoGPUs},
		{input{env: "-ll:gpu_ids 3,1,0", args: "-ll:gpu 2"}, twoGPUs},
		{input{options: twoGPUs, args: "-ll:gpu 0"}, func(s *Settings) { s.GPUs = 0 }},
	}
	for _, test := range tests {
		t.Run(test.String(), func(t *testing.T) {
			got := test.mustParse(t)
			want := Result{Settings: defaultsWith(test.want), Given: got.Given}
			if !reflect.DeepEqual(got, want) {
				t.Errorf("got  %+v\nwant %+v", got, want)
			}
		})
	}
}

func TestGivenListsOnlySluiceFlags(t *testing.T) {
	got := input{env: "-wd:timeout 5 -gex:obcount 4 -wd:journal 'a b'", args: "-password secret -gex:obcount=8 -ll:io 1 file -- -ll:cpu 2"}.mustParse(t)
	if want := `-gex:obcount 8 -wd:timeout 5 -wd:journal "a b"`; got.Given != want {
		t.Errorf("got %q, want %q", got.Given, want)
	}
}

func TestRest(t *testing.T) {
	tests := []struct {
		input
		want string
	}{
		{input{args: "in.dat -ll:cpu 2 -n 8 -gex:cksum=1 - --json"}, "in.dat -n 8 - --json"},
		{input{args: "a -- -ll:cpu 2 -ll:typo -- b"}, "a -- -ll:cpu 2 -ll:typo -- b"},
		{input{args: "-ll:force_kthreads 1 -ll:util 2 3"}, "1 3"},
		{input{args: "-levels 3 -cat x -cuda:mine ll:cpu ---ll:cpu"}, "-levels 3 -cat x -cuda:mine ll:cpu ---ll:cpu"},
		{input{env: "-lg:prof 2 -ll:cpu 1", args: "in.dat"}, "-lg:prof 2 in.dat"},
	}
	for _, test := range tests {
		if got := strings.Join(test.mustParse(t).Rest, " "); got != test.want {
			t.Errorf("%v: left %q, want %q", test.input, got, test.want)
		}
	}
}

func TestNotice(t *testing.T) {
	const (
		realm = "ignoring Realm flags that have no effect in Sluice: "
	)
	onlyTCP := func(s *Settings) { s.Networks = []string{TCP} }
	tests := []struct {
		input
		notice string
		want   func(*Settings)
	}{
		{input{env: "-ll:util 2", args: "-ll:bgwork=1 --ll:util 4"}, realm + "-ll:util, -ll:bgwork", nil},
		{input{args: "-ll:bitset_twolevel -1024 -ucx:tls_host rc"}, realm + "-ll:bitset_twolevel, -ucx:tls_host", nil},
		{input{args: "-level task=2,legion_prof=info"}, realm + "-level task, -level legion_prof", nil},
		{input{args: "-ll:networks gasnetex"}, realm + "-ll:networks gasnetex", nil},
		{input{options: onlyTCP, args: "-ll:networks none"}, realm + "-ll:networks none", onlyTCP},
		{input{args: "-ll:networks mpi,tcp"}, realm + "-ll:networks mpi", onlyTCP},
		{input{options: func(s *Settings) { s.Networks = []string{"mpi", TCP} }}, realm + "-ll:networks mpi", onlyTCP},
		{input{args: "-wd:idle off -ll:io 1"}, realm + "-ll:io", nil},
	}
	for _, test := range tests {
		got := test.mustParse(t)
		want := Result{Settings: defaultsWith(test.want), Notice: test.notice, Given: got.Given}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%v:\ngot  %+v\nwant %+v", test.input, got, want)
		}
	}
}

func TestLevelsAddUpAcrossSources(t *testing.T) {
	base, err := ParseLevels(Levels{}, "net=debug,task=1")
	testenv.Check(t, err)
	in := input{options: func(s *Settings) { s.Levels = base }, env: "-level dma=info", args: "-level error"}
	levels := in.mustParse(t).Settings.Levels
	for category, want := range map[string]slog.Level{
		LogNet: slog.LevelDebug, LogDMA: slog.LevelInfo, LogRuntime: slog.LevelError,
	} {
		if got := levels.Level(category); got != want {
			t.Errorf("%s logs at %v, want %v", category, got, want)
		}
	}
}

func TestResultSharesNothingWithInput(t *testing.T) {
	base := defaultsWith(func(s *Settings) { s.GPUIDs, s.Networks = []int{1}, []string{TCP} })
	args := []string{"--", "a"}
	got, err := Parse(base, "", args)
	testenv.Check(t, err)
	got.Settings.GPUIDs[0], got.Settings.Networks[0], got.Rest[0] = 9, "changed", "changed"
	if base.GPUIDs[0] != 1 || base.Networks[0] != TCP || args[0] != "--" {
		t.Errorf("changing the result changed the input: %+v, %q", base, args)
	}
}
