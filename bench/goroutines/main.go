// Command goroutines is the baseline for "sluice bench tasks": it starts a window of empty
// goroutines, waits for them with a WaitGroup, and repeats.
package main

import (
	"flag"
	"fmt"
	"sync"
	"time"
)

func main() {
	window := flag.Int("window", 64, "the goroutines in flight")
	duration := flag.Duration("time", time.Second, "how long to measure")
	flag.Parse()
	rate(*window, *duration/5)
	fmt.Printf("{\"ops_per_s\": %.3f}\n", rate(*window, *duration))
}

func rate(window int, duration time.Duration) float64 {
	var running sync.WaitGroup
	// All the goroutines share one function value, so that starting one allocates no closure.
	empty := running.Done
	began := time.Now()
	for windows := 0; ; {
		for range 1 + windows/64 {
			running.Add(window)
			for range window {
				go empty()
			}
			running.Wait()
			windows++
		}
		if elapsed := time.Since(began); elapsed >= duration {
			return float64(windows*window) / elapsed.Seconds()
		}
	}
}
