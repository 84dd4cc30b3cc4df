//go:build !cgo

package pmi

// MPIState finds none: a program without cgo cannot call MPI.
func MPIState() State { return MPIAbsent }
