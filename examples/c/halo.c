/*
 * A halo exchange in a program that also uses MPI. Heat diffuses along the x axis of a periodic 3-D grid, of which
 * each rank has a slab. MPI starts the job and checks the result, and Sluice copies the slabs' faces.
 *
 *     mpicc -o halo halo.c $(pkg-config --cflags --libs sluice) -lm
 *     mpirun -n 4 ./halo
 *
 * CMakeLists.txt builds it with CMake.
 */
#include <math.h>
#include <mpi.h>
#include <sluice.h>
#include <stdio.h>
#include <stdlib.h>

enum { NZ = 24, NY = 32, NX = 16, STEPS = 100 };
enum { LEFT, RIGHT };

/* The cells at x = 0 and x = NX + 1 are halos. Since x varies fastest, the cells of a face are not adjacent. */
typedef double slab[NZ][NY][NX + 2];

/* What a rank tells its neighbors. Regions and counters are plain bytes, so MPI can send them. */
struct handles {
	sluice_region slabs[2];    /* The steps alternate between two slabs. */
	sluice_counter arrived[2]; /* These count the faces that have come from the left and from the right. */
};

static int rank, size;

static void check(sluice_code code)
{
	if (code != SLUICE_OK) {
		fprintf(stderr, "halo: rank %d: %s\n", rank, sluice_error_message());
		MPI_Abort(MPI_COMM_WORLD, sluice_exit_status(code));
	}
}

static int all_gather(const void *own, void *all, size_t bytes, void *user)
{
	return MPI_Allgather(own, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, *(MPI_Comm *)user) != MPI_SUCCESS;
}

/* The grid starts as a sine wave. A step keeps the wave's shape and scales it by a known factor. */
static double exact(int z, int y, int x, int steps)
{
	double k = 2 * acos(-1) / (size * NX);
	return pow((1 + cos(k)) / 2, steps) * sin(k * (rank * NX + x) + 0.1 * y + 0.3 * z);
}

static void diffuse(slab next, slab now)
{
	for (int z = 0; z < NZ; z++)
		for (int y = 0; y < NY; y++)
			for (int x = 1; x <= NX; x++)
				next[z][y][x] = (now[z][y][x - 1] + 2 * now[z][y][x] + now[z][y][x + 1]) / 4;
}

/* A view of one face does the work of MPI_Type_vector. */
static sluice_region face(const sluice_region *region, int x)
{
	sluice_region view;
	check(sluice_range(region, 2, x, x + 1, &view));
	return view;
}

/*
 * Copies this rank's outer faces into its neighbors' halos, and waits for theirs. A neighbor cannot be two steps
 * ahead, since it needs our faces. So it never writes to the slab that this rank is reading.
 */
static void exchange(sluice_runtime rt, const struct handles *own, const struct handles neighbors[2], int step)
{
	sluice_event events[4];
	for (int side = LEFT; side <= RIGHT; side++) {
		sluice_region edge = face(&own->slabs[step % 2], side == LEFT ? 1 : NX);
		sluice_region halo = face(&neighbors[side].slabs[step % 2], side == LEFT ? NX + 1 : 0);
		sluice_options options = {.label = "halo", .signal = &neighbors[side].arrived[!side]};
		check(sluice_copy(rt, &halo, &edge, &options, &events[side]));
		check(sluice_counter_reached(rt, &own->arrived[side], step + 1, NULL, &events[2 + side]));
	}
	check(sluice_wait(rt, events, 4, SLUICE_FOREVER));
}

static void simulate(sluice_runtime rt, slab slabs[2])
{
	const int64_t shape[] = {NZ, NY, NX + 2};
	const int ranks[2] = {(rank + size - 1) % size, (rank + 1) % size};
	struct handles own, neighbors[2];
	for (int i = 0; i < 2; i++) {
		check(sluice_attach(rt, SLUICE_HOST, slabs[i], SLUICE_FLOAT64, 3, shape, NULL, &own.slabs[i]));
		check(sluice_counter_new(rt, i == LEFT ? "from the left" : "from the right", &ranks[i], 1, &own.arrived[i]));
	}
	for (int side = LEFT; side <= RIGHT; side++)
		MPI_Sendrecv(&own, sizeof own, MPI_BYTE, ranks[!side], 0, &neighbors[side], sizeof own, MPI_BYTE, ranks[side], 0,
		             MPI_COMM_WORLD, MPI_STATUS_IGNORE);

	for (int step = 0; step < STEPS; step++) {
		exchange(rt, &own, neighbors, step);
		diffuse(slabs[(step + 1) % 2], slabs[step % 2]);
	}
	for (int i = 0; i < 2; i++)
		check(sluice_detach(rt, &own.slabs[i], SLUICE_FOREVER));
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm world = MPI_COMM_WORLD;
	MPI_Comm_rank(world, &rank);
	MPI_Comm_size(world, &size);

	sluice_runtime rt;
	sluice_config config = {.argc = &argc, .argv = &argv, .rank = rank, .size = size, .all_gather = all_gather, .user = &world};
	check(sluice_init(&config, &rt));
	check(sluice_delay_signals(3)); /* If a rank dies, mpirun must not end the others before they report it. */

	static slab slabs[2];
	for (int z = 0; z < NZ; z++)
		for (int y = 0; y < NY; y++)
			for (int x = 1; x <= NX; x++)
				slabs[0][z][y][x] = exact(z, y, x, 0);
	simulate(rt, slabs);
	check(sluice_close(rt));

	int wrong = 0;
	for (int z = 0; z < NZ; z++)
		for (int y = 0; y < NY; y++)
			for (int x = 1; x <= NX; x++)
				wrong += !(fabs(slabs[STEPS % 2][z][y][x] - exact(z, y, x, STEPS)) < 1e-12);
	MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_SUM, world);
	if (rank == 0)
		printf("%d steps on %d ranks: %d of %d cells differ from the exact solution\n", STEPS, size, wrong, size * NZ * NY * NX);
	MPI_Finalize();
	return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
