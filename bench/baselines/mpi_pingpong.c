/* This is the MPI baseline for `sluice bench pingpong`. Rank 0 sends an empty message, and rank 1 sends one back. */
#include "mpi_baseline.h"

static double batch(long round_trips)
{
    double start = start_batch();
    for (long left = round_trips; left > 0; left--) {
        if (rank == 0)
            MPI_Send(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        MPI_Recv(NULL, 0, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1)
            MPI_Send(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    }
    return end_batch(start);
}

int main(int argc, char **argv)
{
    join_job(&argc, &argv);
    if (ranks != 2 || argc != 2)
        fail("usage: mpirun -n 2 mpi_pingpong SECONDS");
    return leave_job(rounds_per_second(batch, NULL, parse_seconds(argv[1])));
}
