package testenv

import (
	"flag"
	"strconv"
	"sync"
	"testing"
)

// AtOnce runs subtests that mostly wait, of which t.Parallel would run only a few at a time.
func AtOnce(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}

// Parallel is for the TestMain of a package whose parallel tests mostly wait. It lets n
// of them run at once, however few the cores. The command line still has the last word.
func Parallel(n int) {
	if err := flag.Set("test.parallel", strconv.Itoa(n)); err != nil {
		panic(err)
	}
}
