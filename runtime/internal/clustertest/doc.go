// Package clustertest holds the tests that need several hosts or a real launcher. Each host is a set of namespaces that
// the test creates (host_test.go), so no traffic reaches a real network. The ranks run the sluice command or one of the
// programs in programs_test.go.
//
// The tests need root. They run a normal build of the command, so -race would add nothing.
package clustertest
