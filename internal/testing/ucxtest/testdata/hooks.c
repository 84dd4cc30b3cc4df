// Listens for released pages as MPI's cache of registrations does, through UCX's real memory hooks.

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucm/api/ucm.h>
#include <unistd.h>

static int events;

// This may be called from within malloc.
static void on_unmapped(ucm_event_type_t type, ucm_event_t *event, void *arg) {
	char line[64];
	int length = snprintf(line, sizeof line, "released %zu B at %p\n", event->vm_unmapped.size, event->vm_unmapped.address);
	if (write(events, line, length) != length) abort();
}

__attribute__((constructor)) static void subscribe(void) {
	events = open(getenv("SLUICE_STANDIN_EVENTS"), O_WRONLY | O_APPEND);
	if (ucm_set_event_handler(UCM_EVENT_VM_UNMAPPED, 0, on_unmapped, NULL) != UCS_OK) abort();
}
