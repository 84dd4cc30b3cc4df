// Command library is built as a C library that writes a journal. It leaves out the rest of
// the runtime, which would take minutes to compile again for a library.
package main

import "C"

import (
	"fmt"

	"github.com/sluice/sluice/internal/observe/journal"
)

// Record writes 100 updates, each with a larger state, and prints the error that stops it.
//
//export Record
func Record(folder *C.char) {
	w := journal.NewWriter(C.GoString(folder), journal.Identity{Job: "a", Ranks: 1})
	var state journal.State
	for i := range 100 {
		state.Traffic = append(state.Traffic, journal.Flow{Dst: i, Bytes: uint64(i) * 0x9e3779b97f4a7c15})
		if err := w.Write(journal.Update{State: &state}); err != nil {
			fmt.Println(err)
			return
		}
	}
}

func main() {}
