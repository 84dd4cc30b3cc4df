//go:build !cgo

package pmi

// MPIState always returns MPIAbsent, because a program built without cgo cannot call MPI.
func MPIState() State { return MPIAbsent }
