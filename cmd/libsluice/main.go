// Libsluice is the C library, libsluice.so. Build it with scripts/build-library, which exports only the functions of
// include/sluice.h. Package binding has their code.
package main

import _ "github.com/sluice/sluice/internal/binding"

func main() {}
