// Loads a library as Python's ctypes does, and calls its function "use".

#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
	void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : NULL;
	void (*use)(void) = library ? dlsym(library, "use") : NULL;
	if (!use) {
		fprintf(stderr, "%s\n", dlerror());
		return 1;
	}
	use();
	return 0;
}
