package testenv

import (
	"flag"
	"strconv"
	"sync"
	"testing"
)

// AtOnce runs all the subtests concurrently. Use it for subtests that mostly wait, because t.Parallel would run only a
// few at a time.
func AtOnce(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}

// Parallel lets n parallel tests run at once, however few cores there are. Call it from the TestMain of a package whose
// parallel tests mostly wait. A -parallel flag on the command line overrides it.
func Parallel(n int) {
	if err := flag.Set("test.parallel", strconv.Itoa(n)); err != nil {
		panic(err)
	}
}
