/*
 * This does the work of `sluice bench copy` through the C library, on two ranks:
 *
 *     c_copy BYTES WINDOW SECONDS
 *
 * Rank 0 starts WINDOW copies of BYTES each, each with its own source and destination, and waits for all of them.
 */
#include "../baselines/baseline.h"

#include <sluice.h>

enum { SENDER, RECEIVER };

static sluice_runtime rt;
static sluice_group world;
static int rank, window;
static size_t buffer_bytes;
static unsigned char *buffer;
static sluice_region *sources, *destinations;
static sluice_event *events;

static void check(sluice_code code)
{
    if (code != SLUICE_OK)
        fail("%s", sluice_error_message());
}

static void barrier(void)
{
    sluice_event done;
    check(sluice_group_barrier(world, NULL, &done));
    check(sluice_wait(rt, &done, 1, SLUICE_FOREVER));
}

/* Only the sender runs batches. The receiver waits in a barrier, as it does in Go. */
static double batch(long windows)
{
    double start = now();
    for (; windows > 0; windows--) {
        for (int i = 0; i < window; i++)
            check(sluice_copy(rt, &destinations[i], &sources[i], NULL, &events[i]));
        check(sluice_wait(rt, events, (size_t)window, SLUICE_FOREVER));
    }
    return now() - start;
}

/* The warm-up sends other bytes, so that they cannot pass the check. */
static void end_warm_up(void) { fill(buffer, buffer_bytes, 0); }

static sluice_region *rows_of(const sluice_region *region)
{
    sluice_region *rows = allocate((size_t)window * sizeof *rows);
    for (int i = 0; i < window; i++)
        check(sluice_range(region, 0, i, i + 1, &rows[i]));
    return rows;
}

int main(int argc, char **argv)
{
    int ranks;
    check(sluice_init(&(sluice_config){.argc = &argc, .argv = &argv}, &rt));
    check(sluice_rank(rt, &rank));
    check(sluice_size(rt, &ranks));
    check(sluice_world(rt, &world));
    if (ranks != 2 || argc != 4)
        fail("usage: sluice run -n 2 -- c_copy BYTES WINDOW SECONDS");
    int bytes = parse_count(argv[1]);
    window = parse_count(argv[2]);
    buffer_bytes = (size_t)bytes * (size_t)window;

    sluice_region own;
    sluice_value all;
    void *first;
    check(sluice_alloc(rt, SLUICE_HOST, SLUICE_UINT8, 2, (int64_t[]){window, bytes}, &own));
    check(sluice_address(rt, &own, &first));
    buffer = first;
    invalidate(buffer, buffer_bytes, 0);
    check(sluice_group_all_gather_value(world, "Region", &own, sizeof own, &all));

    double rate = 0;
    sluice_path path = 0;
    if (rank == SENDER) {
        sources = rows_of(&own);
        destinations = rows_of((sluice_region *)all.data + RECEIVER);
        events = allocate((size_t)window * sizeof *events);
        check(sluice_copy(rt, destinations, sources, &(sluice_options){.path = &path}, events));
        check(sluice_wait(rt, events, 1, SLUICE_FOREVER));
        rate = window * rounds_per_second(batch, end_warm_up, parse_seconds(argv[3]));
    }
    barrier();
    verify(buffer, buffer_bytes, 0);
    check(sluice_close(rt));
    if (rank == SENDER)
        printf("{\"ops_per_s\": %.3f, \"path\": \"%s\"}\n", rate, sluice_path_name(path));
    return EXIT_SUCCESS;
}
