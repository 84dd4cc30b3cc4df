package main

import (
	"fmt"
	"io"
	"strings"
	"testing"
)

func TestOptionsPickRowsAndSettings(t *testing.T) {
	o, err := parseOptions(strings.Fields("-r shm-8b*,tcp-1m-w8 -s *-put,mpi-ob1"), io.Discard)
	var got []string
	for _, r := range o.rows {
		for _, c := range r.baselines {
			got = append(got, r.name+"/"+c.setting)
		}
	}
	if want := "[tcp-1m-w8/mpi-ob1 tcp-1m-w8/ucx-put shm-8b-w64/ucx-put]"; err != nil || fmt.Sprint(got) != want {
		t.Errorf("got %v, %v; want %s", got, err, want)
	}
}

func TestMistakenOptions(t *testing.T) {
	for line, want := range map[string]string{
		"-r tasks,tcp-9b":      `no row matches "tcp-9b"`,
		"-r [":                 "no row matches",
		"-r tasks -s mpi-ob1":  "no setting of the row tasks",
		"-n 0":                 "from 1 up",
		"-t 0":                 "use seconds",
		"-t NaN":               "use seconds",
		"tasks":                "pick rows with -r",
		"-plot p.svg -r tasks": "does not go with",
	} {
		if _, err := parseOptions(strings.Fields(line), io.Discard); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

// The options select rows and settings by name, and a comparison identifies settings by name.
func TestNamesAreUnique(t *testing.T) {
	seen := map[string]bool{}
	for _, r := range table() {
		names := []string{r.name}
		for _, c := range r.baselines {
			names = append(names, r.name+"/"+c.setting)
		}
		for _, name := range names {
			if seen[name] {
				t.Errorf("two are called %s", name)
			}
			seen[name] = true
		}
	}
}
