package binding

// #include "thread.h"
import "C"

import (
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/base/fault"
)

// An owned object belongs to a rank, and ends with it.
type owned interface{ owner() *rank }

// handles holds the objects that C knows by number. All kinds share the numbers, and none is used twice, so a stale
// handle or one of another kind finds nothing of the right type.
var handles = struct {
	sync.RWMutex
	last    C.uint64_t
	objects map[C.uint64_t]owned
}{objects: map[C.uint64_t]owned{}}

// newestRank is the rank that was started last, until its handles end. Most processes have only that one, and find it
// without the lock.
var newestRank atomic.Pointer[rank]

func newHandle(object owned) C.uint64_t {
	handles.Lock()
	defer handles.Unlock()
	handles.last++
	// Another thread may have closed the rank since this call looked it up.
	if !object.owner().released {
		handles.objects[handles.last] = object
	}
	return handles.last
}

// lookUp returns the object of a handle, and makes its rank that of the call. kind names its C type.
func lookUp[T owned](c *call, id C.uint64_t, kind string) T {
	handles.RLock()
	object, found := handles.objects[id].(T)
	handles.RUnlock()
	if found {
		c.rank = object.owner()
	} else {
		c.fail(fault.New(fault.Handle, "the handle %d is no %s, or it has been freed, or its runtime has been closed", uint64(id), kind))
	}
	return object
}

// freeHandle ends a handle of the type T.
func freeHandle[T owned](t *C.threadState, id C.uint64_t, kind string) C.sluice_code {
	c := newCall(t)
	lookUp[T](&c, id, kind)
	if c.err != nil {
		return c.refused()
	}
	handles.Lock()
	defer handles.Unlock()
	delete(handles.objects, id)
	return C.SLUICE_OK
}

// freeHandlesOf ends all of a rank's handles, and reports whether this call was the first to do so.
func freeHandlesOf(r *rank) bool {
	handles.Lock()
	defer handles.Unlock()
	first := !r.released
	r.released = true
	newestRank.CompareAndSwap(r, nil)
	for id, object := range handles.objects {
		if object.owner() == r {
			delete(handles.objects, id)
		}
	}
	return first
}
