package collective

import (
	"bytes"
	"context"
	"sync"
	"weak"
)

// ReduceValues is Run for an all-reduce of the numbers in memory, which it replaces with the result. It works on a copy,
// because the collective goes on after ctx has ended, and must leave memory as it was if it fails.
func (e *Engine) ReduceValues(ctx context.Context, g *Group, call Call, memory []byte) error {
	var large *[]byte
	if len(memory) > maxEagerBytes {
		large = e.spareCopy.take()
		*large = append((*large)[:0], memory...)
		call.Value = *large
	} else {
		call.Value = bytes.Clone(memory)
	}
	result, err := e.Run(ctx, g, call)
	if err != nil {
		return err // The copy may still be in use, so it is not kept.
	}
	if len(result) != len(memory) {
		return errOtherValues.In(call.Name)
	}
	copy(memory, result)
	if large != nil {
		e.spareCopy.keep(large)
	}
	return nil
}

// A spareCopy offers the large copy of one ReduceValues to the next, until the garbage collector takes it. Otherwise a
// loop of calls would fill the heap with copies between two collections, and each call would fault in new pages.
type spareCopy struct {
	mu     sync.Mutex
	buffer weak.Pointer[[]byte]
}

// take returns a buffer, which may be empty.
func (s *spareCopy) take() *[]byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	buffer := s.buffer.Value()
	s.buffer = weak.Pointer[[]byte]{}
	if buffer == nil {
		return new([]byte)
	}
	return buffer
}

func (s *spareCopy) keep(buffer *[]byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.buffer = weak.Make(buffer)
}
