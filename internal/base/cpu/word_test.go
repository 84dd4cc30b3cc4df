package cpu

import (
	"sync"
	"testing"
)

func TestAReaderSeesWhatWasWrittenBeforeTheStore(t *testing.T) {
	var (
		count  Word
		writer sync.WaitGroup
	)
	values := make([]uint64, 1<<20)
	writer.Go(func() {
		for i := range values {
			values[i] = uint64(i) + 1
			count.Add(1)
		}
	})
	defer writer.Wait()
	for last := uint64(0); last < uint64(len(values)); {
		n := count.Load()
		if n < last || n > 0 && values[n-1] != n {
			t.Fatalf("the count went from %d to %d, with the value %d", last, n, values[max(n, 1)-1])
		}
		last = n
	}
}
