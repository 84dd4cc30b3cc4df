package binding

// extern char **environ;
import "C"

import (
	"os"
	"strings"
	"unsafe"
)

// copyEnvironment makes Go see what the program has done to its environment since the library was loaded.
func copyEnvironment() {
	now := map[string]string{}
	for entry := C.environ; entry != nil && *entry != nil; entry = (**C.char)(unsafe.Add(unsafe.Pointer(entry), unsafe.Sizeof(*entry))) {
		name, value, _ := strings.Cut(C.GoString(*entry), "=")
		if _, repeated := now[name]; !repeated {
			now[name] = value
		}
	}
	// These calls change only Go's copy; see environment.c. Go refuses only names that no variable of Sluice's has.
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if _, kept := now[name]; !kept {
			_ = os.Unsetenv(name)
		}
	}
	for name, value := range now {
		if known, isSet := os.LookupEnv(name); !isSet || known != value {
			_ = os.Setenv(name, value)
		}
	}
}
