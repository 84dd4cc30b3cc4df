package link_test

import (
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/net/link"
)

func TestImpossiblePoolNamesItsFlags(t *testing.T) {
	for _, c := range []struct {
		count int
		bytes int64
	}{{0, 4096}, {1 << 20, 1 << 40}, {3, 1<<62 + 4096}, {math.MaxInt, 4096}} {
		if _, err := link.NewPool(c.count, c.bytes, true); err == nil || !strings.Contains(err.Error(), "-gex:obcount") {
			t.Errorf("%d buffers of %d B: %v", c.count, c.bytes, err)
		}
	}
}

func TestCloseLeavesHeldBuffersMapped(t *testing.T) {
	for _, async := range []bool{false, true} {
		pool, err := link.NewPool(1, 4096, true)
		if err != nil {
			t.Fatal(err)
		}
		flow := pool.NewFlow(1, nil)
		buffer := pool.Acquire(flow, async)
		if pool.Close() == nil {
			t.Fatal("Close missed a held buffer")
		}
		buffer.Bytes[0] = 1
		pool.Release(flow, buffer)
		if err := pool.Close(); err != nil {
			t.Error(err)
		}
	}
}

func TestPoolSnapshotNamesTheHoldersWhileAFlowWaits(t *testing.T) {
	pool, err := link.NewPool(1, 4096, false)
	if err != nil {
		t.Fatal(err)
	}
	holder, waiter := pool.NewFlow(4, nil), pool.NewFlow(2, nil)
	pool.Admit(holder)
	pool.Admit(waiter)
	want := snapshot.Pool{Count: 1, BufferBytes: 4096, Holders: []int{4}, Waiting: 1, Grants: 1}
	if got := pool.Snapshot(); !reflect.DeepEqual(got, want) {
		t.Errorf("%+v, want %+v", got, want)
	}
	pool.EndFlow(waiter)
	pool.EndFlow(holder)
	if err := pool.Close(); err != nil {
		t.Error(err)
	}
}
