// Package faultsuite holds a seeded random test of what follows a verdict, on real processes
// with mapped memory and the stand-in GPU. The simulator in package runtime has none of those.
//
//	go test ./runtime/internal/faultsuite -seeds 200 -timeout 30m
//
// The test's process starts a job, and directs its ranks over a socket that no fault affects.
package faultsuite
