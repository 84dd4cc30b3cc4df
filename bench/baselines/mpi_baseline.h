/* The MPI programs share this code. MPI's default error handler ends the job, so no MPI call is checked. */
#ifndef MPI_BASELINE_H
#define MPI_BASELINE_H

#include "baseline.h"

#include <mpi.h>

static int rank, ranks;

static inline void join_job(int *argc, char ***argv)
{
    MPI_Init(argc, argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
}

/* Returns the time, once every rank is ready. */
static inline double start_batch(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    return now();
}

/* Returns the seconds that rank 0 took, on every rank, so that all ranks run the same batches. */
static inline double end_batch(double start)
{
    double seconds = now() - start;
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return seconds;
}

/* Ends a batch of collectives. One rank can leave a collective long before another, so the time includes a barrier. */
static inline double end_collective_batch(double start)
{
    MPI_Barrier(MPI_COMM_WORLD);
    return end_batch(start);
}

/* Parses a size in bytes, and returns how many float32 it holds. */
static inline int parse_floats(const char *text)
{
    int bytes = parse_count(text);
    if (bytes % (int)sizeof(float) != 0)
        fail("%s is not a multiple of %zu bytes", text, sizeof(float));
    return bytes / (int)sizeof(float);
}

/* Prints the rate once every rank has verified its data. */
static inline int leave_job(double ops_per_second)
{
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        print_rate(ops_per_second);
    MPI_Finalize();
    return EXIT_SUCCESS;
}

#endif
