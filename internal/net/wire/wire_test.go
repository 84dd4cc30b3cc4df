package wire

import (
	"errors"
	"testing"
)

// A change here needs a new Version.
func TestNumbersArePinned(t *testing.T) {
	if Version != 7 || HeaderBytes != 4 || MaxBodyBytes != 4092 || FragmentBytes != 1<<20 {
		t.Error("the version or a size has changed")
	}
	kinds := []struct {
		kind  Kind
		class Class
	}{
		1: {Credit, Reply}, 2: {Fragment, Reply}, 3: {Abort, Reply}, 4: {Reject, Reply},
		5: {Put, Data}, 6: {Request, Work}, 7: {Done, Reply}, 8: {StopCopy, Reply}, 9: {Bind, Query}, 10: {Received, Reply},
		11: {Subscribe, Query}, 12: {Trigger, Reply}, 13: {Fire, Query}, 14: {Fired, Reply}, 15: {Cancel, Query},
		16: {Step, Query}, 17: {Pull, Reply}, 18: {Piece, Message},
		19: {Spawn, Reply}, 20: {LongSpawn, Data}, 21: {Result, Reply}, 22: {LongResult, Data}, 23: {StopTask, Reply},
		24: {Offer, Data}, 25: {Unshare, Query}, 26: {Unshared, Reply},
		27: {Reserve, Data}, 28: {Grant, Reply}, 29: {Written, Reply},
		30: {AskRoom, Reply}, 31: {Room, Reply}, 32: {LargeSpawn, Data}, 33: {ReturnRoom, Reply},
		34: {Tail, Reply}, 35: {ChunkReady, Query}, 36: {StopGroup, Query}, 37: {GroupStopped, Reply}, 38: {PutPiece, Data},
		40: {Signal, Query}, 41: {CheckedSignal, Data}, 42: {SignalFailed, Query}, 43: {CounterGone, Reply},
		45: {Envelope, Reply}, 46: {Ready, Reply}, 47: {Withdraw, Reply}, 48: {Answer, Reply}, 49: {Decision, Reply},
		50: {Want, Query}, 51: {AskValue, Reply}, 52: {LongValue, Data},
	}
	if len(kinds) != Kinds {
		t.Errorf("%d kinds are pinned, of %d", len(kinds), Kinds)
	}
	for number, k := range kinds {
		if k.kind == 0 && Kind(number).Class() == Reply {
			continue // The number is unused.
		}
		if int(k.kind) != number || k.kind.Class() != k.class {
			t.Errorf("kind %d is now %d, of class %d", number, k.kind, k.kind.Class())
		}
	}
	for number, c := range [Classes]struct {
		class   Class
		windows [4]uint64
	}{
		{Reply, [4]uint64{}},
		{Data, [4]uint64{4096, 4096, 4096, 4096}},
		{Work, [4]uint64{1024, 1024, 37, 32}},
		{Query, [4]uint64{1024, 1024, 37, 32}},
		{Message, [4]uint64{64, 64, 9, 8}},
		{RootTask, [4]uint64{4096, 4096, 74, 4}},
		{NestedTask, [4]uint64{4096, 4096, 74, 4}},
		{EagerStep, [4]uint64{256, 256, 18, 1}},
	} {
		got := [4]uint64{c.class.Window(1), c.class.Window(2), c.class.Window(220), c.class.Window(100_000)}
		if int(c.class) != number || got != c.windows {
			t.Errorf("class %d is now %d, with windows %v", number, c.class, got)
		}
	}
}

func TestHeader(t *testing.T) {
	header := AppendHeader([]byte("x"), Fragment, FragmentBytes+1)
	if kind, size := ParseHeader(header[1:]); string(header) != "x\x02\x01\x00\x10" || kind != Fragment || size != FragmentBytes+1 {
		t.Errorf("header %q reads as kind %d, %d B", header, kind, size)
	}
}

func TestBodyIsReadExactly(t *testing.T) {
	body := Body(nil).Uint8(1).Int32(-2).Int64(1<<40).Text("abc", 9)
	if want := "\x01\xfe\xff\xff\xff\x00\x00\x00\x00\x00\x01\x00\x00\x03\x00\x00\x00abc"; string(body) != want {
		t.Fatalf("body is %q", body)
	}
	longer := body.Uint8(0)
	for n := range len(longer) + 1 {
		r := NewReader(longer[:n])
		same := r.Uint8() == 1 && r.Int32() == -2 && r.Int64() == 1<<40 && string(r.Text()) == "abc"
		if same != (n >= len(body)) || errors.Is(r.End(), ErrMalformed) == (n == len(body)) {
			t.Errorf("%d of %d B: same %v, End %v", n, len(body), same, r.End())
		}
	}
	for _, n := range []int{-1, len(body) + 1} {
		if r := NewReader(body); r.Bytes(n) != nil || r.Uint8() != 0 || r.End() == nil {
			t.Errorf("reading went on after Bytes(%d)", n)
		}
	}
}

func TestTextIsCutBetweenCharacters(t *testing.T) {
	for limit, want := range []string{"", "a", "a", "a", "a€", "a€b", "a€b"} {
		if r := NewReader(Body(nil).Text("a€b", limit)); string(r.Text()) != want {
			t.Errorf("limit %d does not leave %q", limit, want)
		}
	}
}
