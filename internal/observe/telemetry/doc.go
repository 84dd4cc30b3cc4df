// Package telemetry turns a rank's operations into OpenTelemetry traces and metrics.
// It sets and reads none of the SDK's globals, so that
// several ranks can share a process with each other and with the application's own.
//
// A trace comes about in these steps:
//
//  1. The requester samples an operation as it is submitted, and starts its span
//     (sample.go). The span's id travels with the operation.
//  2. Each rank that takes part notes its times in a ledger.Trail.
//  3. A goroutine takes the trails that have ended from a bounded queue, and makes the
//     other spans (tracer.go, spans.go). Only it ever waits for a provider.
//
// Stuck operations pass by all three (stuck.go), as do recorded ones (export.go).
package telemetry
