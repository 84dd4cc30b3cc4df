package flags

import (
	"reflect"
	"strings"
	"testing"
)

func TestUnknownRealmFlagsAreAccepted(t *testing.T) {
	for _, c := range []struct {
		input
		rest, notice string
	}{
		{input{args: "-ll:future 4 in.dat"}, "in.dat", "-ll:future (unknown)"},
		{input{args: "-gex:future -1 -gex:later 1.5G -ll:ids 0,1 7"}, "7", "-gex:later (unknown)"},
		{input{args: "-ll:future -n 2"}, "-n 2", "-ll:future (unknown)"},
		{input{args: "-ll:future=text 8"}, "8", "-ll:future (unknown)"},
		{input{args: "-ll:future 2024.dat"}, "2024.dat", "2024.dat is left for the application"},
		{input{args: "-ll:future -- 4"}, "-- 4", "-ll:future (unknown)"},
		{input{env: "-ll:future text", args: "in.dat"}, "in.dat", "-ll:future (unknown)"},
		// These resemble Sluice's flags, but follow the patterns of Realm's.
		{input{args: "-ll:tpu 1 -ll:hsize 64 -ll:ib_hsize 8 -ll:gpu_bgwork 1 -ll:cpuset 3 -ll:rdma 1 -gex:bindrocm 0"}, "", "-ll:tpu (unknown)"},
		{input{args: "-ll:cputsc in.dat -ll:cputsc 0 -ucx:pb_max_size 8192"}, "in.dat", "-ll:cputsc, -ucx:pb_max_size"},
		{input{args: "-level cunumeric.mapper=1,rdma=2,gpu=info,plan=0,next=1"}, "", "-level cunumeric.mapper, -level rdma"},
		{input{env: "-lg:sched -1", args: "-dm:memoize -app:size 3"}, "-lg:sched -1 -dm:memoize -app:size 3", ""},
	} {
		got := c.mustParse(t)
		if rest := strings.Join(got.Rest, " "); rest != c.rest || !strings.Contains(got.Notice, c.notice) || !reflect.DeepEqual(got.Settings, Defaults()) {
			t.Errorf("%v: left %q with the notice %q and %+v, want %q and %q", c.input, rest, got.Notice, got.Settings, c.rest, c.notice)
		}
	}
}

// Dropping, doubling or swapping a letter after the first never goes unnoticed.
func TestTyposInOwnFlagsAreCaught(t *testing.T) {
	for _, f := range table {
		for i := strings.Index(f.name, ":") + 2; i > 1 && i < len(f.name); i++ {
			head, letter, tail := f.name[:i], f.name[i:i+1], f.name[i+1:]
			for _, typo := range []string{head + tail, head + letter + letter + tail, head[:i-1] + letter + head[i-1:] + tail} {
				if _, err := (input{args: typo + " 1"}).parse(); typo != f.name && (err == nil || !strings.HasPrefix(err.Error(), "unknown flag")) {
					t.Errorf("%s for %s: %v", typo, f.name, err)
				}
			}
		}
	}
	for _, line := range []string{"-gex:csize 1", "-ll:obsize 4k", "-ll:CPU 2", "-ll:gpu2", "-ll:timeout 5", "-level DMA=1", "-level gpudam=1", "-level runtme=1"} {
		if _, err := (input{args: line}).parse(); err == nil || !strings.Contains(err.Error(), "did you mean") {
			t.Errorf("%s: %v", line, err)
		}
	}
}

func TestCommandTakesOtherLibrariesFlagsWithTheirValues(t *testing.T) {
	for line, want := range map[string]string{
		"-lg:inorder 1 -n 2": "-n 2",
		"-lg:warn -n 2":      "-n 2",
		"-lg:sched -1 -dm:memoize -hip:future 0 -cat dma": "",
		"-ll:future /some/path -json":                     "-json",
		"-lg:prof=4 stray -catalog":                       "stray -catalog",
	} {
		got, err := ParseCommand("", strings.Fields(line))
		if rest := strings.Join(got.Rest, " "); err != nil || rest != want {
			t.Errorf("%q left %q and %v, want %q", line, rest, err, want)
		}
	}
}
