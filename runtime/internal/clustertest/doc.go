// Package clustertest holds the tests that need several hosts or a real launcher. Each
// host is a set of namespaces that the test makes, so nothing reaches a real network.
//
// They need root. They run the plain build of the command, so -race would add nothing.
package clustertest
