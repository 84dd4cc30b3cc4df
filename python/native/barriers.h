#ifndef BARRIERS_H
#define BARRIERS_H

// Submits every queued barrier. It may wait at -ll:inflight, so call it without the GIL.
void shim_flush_barriers(void *unused);

#endif
