package main

import (
	"regexp"
	"strings"
	"testing"
)

func TestMistakeIsReportedOnceWithAdvice(t *testing.T) {
	for _, c := range []struct{ line, says string }{
		{"", `no command\n(?s:.*)usage: sluice COMMAND`},
		{"dmeo", `unknown command "dmeo"; use demo, run, bench, doctor, status, report, history, analyze or version`},
		{"help dmeo", `unknown command "dmeo"`},

		{"run", `as in: sluice run -n 4 -- ./app`},
		{"run -n 2", `needs a number of ranks and a program`},
		{"run -- true", `needs a number of ranks and a program`},
		{"run -n 0 true", `-n is 0, and must be from 1 to \d+`},
		{"run -n two true", `"two" for flag -n: use a whole number`},
		{"run -n 2 -nodes 0 true", `-nodes 0: use 1 to the number of ranks`},
		{"run -n 2 -nodes 3 true", `-nodes is 3, and must be from 1 to the number of ranks \(2\)`},
		{"run -n 2 no-such-program", `not in PATH; .* write ./no-such-program`},
		{"run -n 2 -gex:obcount 8 true", `-gex:obcount is a flag of the runtime; put it after the program`},
		{"run -n 2 -level=dma=1 true", `-level is a flag of the runtime; put it after the program`},
		{"run -np 2 true", `not defined: -np; see sluice run -h`},

		{"demo -jsn", `not defined: -jsn; see sluice demo -h`},
		{"demo 8", `unexpected argument "8"; see sluice demo -h`},
		{"demo -lg:inorder 1 8", `unexpected argument "8"`},
		{"demo -n -1", `-n is -1, and must be from 1`},
		{"demo -nodes 9", `-nodes is 9, and must be from 1 to the number of ranks \(8\)`},
		{"demo -gex:obcont 2", `did you mean -gex:obcount\?`},
		{"demo -gex:obcount", `needs a value; write -gex:obcount N`},
		{"demo -gex:obsize 1", `out of range; use 4k to`},

		{"bench", `as in: sluice bench copy`},
		{"bench -size 8", `as in: sluice bench copy`},
		{"bench batch-h", `as in: sluice bench copy`},
		{"bench copy -size big", `"big" is not a size; use a number`},
		{"bench copy -window 0", `-window 0 .*must be above 0`},
		{"bench copy -time 0s", `-time 0s.*must be above 0`},
		{"bench copy -time 1", `"1" for flag -time: use a number and a unit, such as`},
		{"bench copy -size 4000000t -window 9999", `lower -size or -window`},
		{"bench copy -window 4000000000000", `lower -size or -window`},
		{"bench copy -mem cuda", `"cuda" for flag -mem: use host, attached or gpu`},
		{"bench tasks -mem gpu", `-mem gpu: sluice bench tasks copies no regions; leave it out`},
		{"bench pingpong -mem gpu", `copies no regions`},
		{"bench pipeline -mem gpu", `copies no regions`},
		{"bench face -axis w", `"w" for flag -axis: use x, y or z`},
		{"bench face -size 8", `not defined: -size; see sluice bench face -h`},
		{"bench face -window 128", `at most 127 faces`},
		{"bench signal -n 3", `signal runs on 2 ranks, not 3; use -n 2`},
		{"bench alltoall -n 1", `needs at least 2 ranks`},
		{"bench alltoall -size 4000000t", `lower -size or -window`},
		{"bench allreduce -n 1", `needs at least 2 ranks`},
		{"bench allreduce -size 7", `-size 7: the size is in bytes, and a float32 has 4; use a multiple of that, such as 4`},
		{"bench allreduce -size 4000000t", `lower -size or -window`},
		{"bench broadcast -size 1025", `such as 1024`},
		{"bench broadcast -size 4000000t -mem attached", `lower -size or -window`},
		{"bench tasks -mem attached", `-mem attached: sluice bench tasks copies no regions`},
		{"bench pingpong -n 1", `needs at least 2 ranks`},
		{"bench tasks -window -1", `-window -1 .*must be above 0`},
		{"bench tasks -window 4000000000000", `lower -window`},
		{"bench pipeline -n 1", `needs at least 2 ranks`},
		{"bench pipeline -slow 100", `"100" for flag -slow: use a number and a unit`},
		{"bench pipeline -slow -1s", `-slow -1s: use 0 or more`},
		{"bench pipeline -size 1g", `a message has at most 16 MiB`},

		{"history 560b6d8d", `unexpected argument "560b6d8d"; sluice report JOB shows one job`},
		{"history -store -json", `"-json" for flag -store: name a folder`},

		{"version 1", `unexpected argument "1"; see sluice version -h`},

		{"doctor -size 0", `"0" for flag -size: use 1 or more`},
		{"doctor -size 4000000t", `lower -size$`},
		{"doctor -time 0s", `-time 0s: it must be above 0`},
	} {
		t.Run(c.line, func(t *testing.T) {
			stdout, stderr := sluice(t, c.line).exits(2)
			find(t, stderr, `^sluice: `)
			find(t, stderr, c.says)
			if stdout != "" {
				t.Errorf("standard output has %q", stdout)
			}
		})
	}
}

func TestMistakeInTheEnvironmentIsReportedOnce(t *testing.T) {
	_, stderr := sluice(t, "demo").with("SLUICE_ARGS=-gex:obcont 2").exits(2)
	find(t, stderr, `\Asluice: .*SLUICE_ARGS.*did you mean -gex:obcount\?.*\n\z`)
}

// Only the ranks can detect these mistakes, so each rank may report them.
func TestRanksReportWhatTheJobCannotDo(t *testing.T) {
	for _, c := range []struct {
		line   string
		status int
		says   string
	}{
		{"demo -n 2 -ll:networks shm", 2, "add tcp to -ll:networks"},
		{"demo -n 2 -ll:gpu 1", 1, "leave out -ll:gpu"},
		{"demo -n 2 -ll:csize 1", 1, "-ll:csize allows"},
		{"run -n 2 -- SELF demo -n 4", 2, "-n is 4, but the job was started with 2 ranks; leave it out"},
		{"run -n 1 -- SELF bench pipeline", 2, "needs at least 2 ranks"},
	} {
		t.Run(c.line, func(t *testing.T) {
			if stdout, stderr := sluice(t, c.line).exits(c.status); stdout != "" || !strings.Contains(stderr, c.says) {
				t.Errorf("want only an error that says %q\nstdout: %s\nstderr: %s", c.says, stdout, stderr)
			}
		})
	}
}

func TestHelp(t *testing.T) {
	for line, says := range map[string]string{
		"-h":              `\ASluice runs`,
		"help":            `\ASluice runs`,
		"help run":        `\Ausage: sluice run (?s:.*)^  -nodes K`,
		"demo --help":     `\Ausage: sluice demo (?s:.*)^Runtime flags:(?s:.*)-gex:obcount`,
		"bench -h":        `\Ausage: sluice bench NAME `,
		"help bench copy": `\Ausage: sluice bench copy (?s:.*)^  -window W`,
	} {
		t.Run(line, func(t *testing.T) { find(t, sluice(t, line).succeeds(), says) })
	}
}

// commandNames returns the subcommands that the help lists.
func commandNames() (names []string) {
	for _, match := range regexp.MustCompile(`(?m)^  (\w+)  +\w`).FindAllStringSubmatch(usage, -1) {
		names = append(names, match[1])
	}
	return names
}

func TestEachCommandHasAnExample(t *testing.T) {
	if names := commandNames(); len(names) < 8 {
		t.Fatalf("the help lists only %v", names)
	}
	for _, name := range commandNames() {
		find(t, sluice(t, "help "+name).succeeds(), `\Ausage: sluice `+name+` (?s:.*)^  (sluice run .* -- )?sluice `+name+`\b`)
	}
}

func TestEachBenchmarkIsListedAndHasAnExample(t *testing.T) {
	for name := range benchmarks {
		find(t, benchHelp, `^  `+name+` `)
		find(t, sluice(t, "bench "+name+" -h").succeeds(), `\Ausage: sluice bench `+name+` (?s:.*)^  sluice bench `+name+` -`)
	}
}
