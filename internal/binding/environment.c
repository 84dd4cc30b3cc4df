// Go keeps a copy of the environment, which it takes when the library is loaded. environment.go brings that copy up to
// date, and Go passes each change on to the C library. That could crash another thread that is reading a variable. So
// inside this library those two functions do nothing. They are hidden, so the rest of the process has the real ones.

#define HIDDEN __attribute__((visibility("hidden")))

HIDDEN int setenv(const char *name, const char *value, int overwrite) {
	(void)name, (void)value, (void)overwrite;
	return 0;
}

HIDDEN int unsetenv(const char *name) {
	(void)name;
	return 0;
}
