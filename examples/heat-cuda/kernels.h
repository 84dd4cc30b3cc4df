// Go calls these functions. Each returns NULL on success, or CUDA's name for the error.

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// A grid is a rectangle of cells on a GPU. Its rows are pitch cells apart.
typedef struct {
	uintptr_t first;
	int rows, columns;
	int64_t pitch;
} grid;

const char *heat_open(int gpu, uintptr_t *stream);
// heat_warm needs a current context. column is the plate's column at which the grid starts.
const char *heat_warm(uintptr_t stream, grid cells, int column);
// heat_step also reads the cells that surround now.
const char *heat_step(int gpu, uintptr_t stream, grid next, grid now, double rate);

#ifdef __cplusplus
}
#endif
