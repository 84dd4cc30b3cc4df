package pmi

// A State says how far the application has come with an MPI library, which speaks to the
// same launcher.
type State int

const (
	// MPIAbsent means that none is loaded.
	MPIAbsent State = iota
	// MPILoaded means that MPI_Init has not been called yet.
	MPILoaded
	// MPIInitialized also holds after MPI_Finalize.
	MPIInitialized
)
