/*
 * This program times the C library's memcpy on the same buffers as `sluice bench copy`:
 *
 *     memcpy BYTES WINDOW THREADS SECONDS
 *
 * The buffers are shared mappings of memory files, as Sluice's regions are. Each thread
 * has a CPU of its own and copies its share of every buffer. The threads synchronize only between
 * batches, so none waits for another at the end of a window.
 */
#include "baseline.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

static size_t bytes, window, threads;
static unsigned char *source, *destination;

static long batch_windows;
static atomic_size_t batches_begun, shares_done;

static unsigned char *map_memory_file(size_t length)
{
    int file = memfd_create("buffer", 0);
    void *memory = MAP_FAILED;
    if (file >= 0 && ftruncate(file, (off_t)length) == 0)
        memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED)
        fail("cannot map %zu bytes: %s", length, strerror(errno));
    return memory;
}

static void copy_share(size_t thread)
{
    size_t from = bytes * thread / threads, to = bytes * (thread + 1) / threads;
    for (long left = batch_windows; left > 0; left--) {
        for (size_t i = 0; i < window; i++)
            memcpy(destination + i * bytes + from, source + i * bytes + from, to - from);
        atomic_signal_fence(memory_order_seq_cst); /* Otherwise the compiler could copy just once. */
    }
    shares_done++;
}

static void *run_worker(void *thread)
{
    bind_to_cpu((int)(uintptr_t)thread);
    for (size_t done = 0;; done++) {
        while (batches_begun == done) {
        }
        copy_share((uintptr_t)thread);
    }
    return NULL;
}

static double batch(long windows)
{
    batch_windows = windows;
    shares_done = 0;
    double start = now();
    batches_begun++;
    copy_share(0);
    while (shares_done < threads) {
    }
    return now() - start;
}

static void reset(void) { invalidate(destination, bytes * window, 0); }

int main(int argc, char **argv)
{
    if (argc != 5)
        fail("usage: memcpy BYTES WINDOW THREADS SECONDS");
    bytes = (size_t)parse_count(argv[1]);
    window = (size_t)parse_count(argv[2]);
    threads = (size_t)parse_count(argv[3]);
    source = map_memory_file(bytes * window);
    destination = map_memory_file(bytes * window);
    fill(source, bytes * window, 0);

    /* Start the workers before binding this thread, because they inherit its set of CPUs. */
    for (uintptr_t thread = 1; thread < threads; thread++) {
        pthread_t worker;
        if (pthread_create(&worker, NULL, run_worker, (void *)thread) != 0)
            fail("cannot start %zu threads", threads);
    }
    bind_to_cpu(0);

    double rate = (double)window * rounds_per_second(batch, reset, parse_seconds(argv[4]));
    verify(destination, bytes * window, 0);
    print_rate(rate);
    return EXIT_SUCCESS;
}
