//go:build cgo

package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

// Each program in the guide is followed by what it prints on two ranks.
func TestGuidesProgramsWork(t *testing.T) {
	needLibrary(t)
	compilers := map[string]string{"c": "gcc -std=c99 -pedantic", "cpp": "g++ -std=c++17 -pedantic", "f90": "gfortran -std=f2018"}
	extensions := map[string]string{"c": "c", "cpp": "cpp", "fortran": "f90"}
	blocks := regexp.MustCompile("(?ms)^```(\\w+)\n(.*?)^```$").FindAllStringSubmatch(read("docs/c.md"), -1)
	programs := 0
	for i, block := range blocks {
		extension := extensions[block[1]]
		if extension == "" {
			continue
		}
		programs++
		var want string
		for _, later := range blocks[i+1:] {
			if later[1] == "text" {
				want = later[2]
				break
			}
		}
		t.Run(block[1], func(t *testing.T) {
			words, program := strings.Fields(compilers[extension]), filepath.Join(t.TempDir(), "program")
			source := program + "." + extension
			testenv.Check(t, os.WriteFile(source, []byte(block[2]), 0o600))
			testenv.Check(t, compile(testenv.Program(t, words[0]), program, append(words[1:], source)...))
			onBothNetworks(t, func(t *testing.T, network string) {
				if stdout, stderr := (job{ranks: 2, network: network}).exits(t, 0, program); stdout != want || stderr != "" {
					t.Errorf("it printed %q and %q, and the guide says %q", stdout, stderr, want)
				}
			})
		})
	}
	if programs == 0 {
		t.Fatal("docs/c.md has no program")
	}
}
