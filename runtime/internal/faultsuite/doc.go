// Package faultsuite holds a seeded random test of what happens after a verdict. It uses real processes, mapped memory
// and the stand-in GPU, which the simulator in package runtime lacks.
//
//	go test ./runtime/internal/faultsuite -seeds 200 -timeout 30m
//
// The test's process starts a job, and directs its ranks over a socket that no fault affects.
package faultsuite
