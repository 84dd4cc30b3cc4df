package codec

import (
	"bytes"
	"reflect"
	goruntime "runtime"
	"testing"
	"unsafe"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/net/wire"
)

type record struct {
	Flag  bool
	Count int
	Name  string
	Grid  [2][3]int16
	Rows  [][]float32
	Tags  []struct {
		On   [2]bool
		Text string
	}
	None struct{}
}

func TestFormatIsPinned(t *testing.T) {
	type sample struct {
		flag bool
		n    int
		text string
		pair [2]uint8
		list []int16
		z    complex64
	}
	v := sample{true, -2, "hi", [2]uint8{3, 4}, []int16{0x0506}, 1i}
	const want = "\x01" + "\xfe\xff\xff\xff\xff\xff\xff\xff" + "\x02\x00\x00\x00\x00\x00\x00\x00hi" + "\x03\x04" +
		"\x01\x00\x00\x00\x00\x00\x00\x00\x06\x05" + "\x00\x00\x00\x00\x00\x00\x80\x3f"
	if got := Append(nil, &v); string(got) != want {
		t.Errorf("encoded as %q", got)
	}
	var back sample
	if err := Decode([]byte(want), &back); err != nil || !reflect.DeepEqual(back, v) {
		t.Errorf("decoded as %+v, %v", back, err)
	}
}

func TestTypes(t *testing.T) {
	type tree struct{ Children []tree }
	type pair struct{ A, B int32 }
	for _, c := range []struct {
		value     any
		signature string // empty if the type is refused
		flat      bool
	}{
		{1.5, "float64", true},
		{[3]pair{}, "[3]{int32,int32}", true},
		{struct{ A, B pair }{}, "{{int32,int32},{int32,int32}}", true},
		{"", "string", false},
		{[1]struct{ S []bool }{}, "[1]{[]bool}", false},
		{new(int), "", false},
		{unsafe.Pointer(nil), "", false},
		{map[int]int{}, "", false},
		{[]chan int{}, "", false},
		{[1]func(){}, "", false},
		{struct{ E error }{}, "", false},
		{[]struct{}{}, "", false},
		{tree{}, "", false},
	} {
		typ := reflect.TypeOf(c.value)
		got, err := Signature(typ)
		if (err != nil) != (c.signature == "") || err == nil && got != c.signature || Flat(typ) != c.flat {
			t.Errorf("%v: signature %q, %v; flat %v", typ, got, err, Flat(typ))
		}
	}
}

func TestRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sent := rapid.Make[record]().Draw(t, "sent")
		// Nothing of the old value may remain.
		got := rapid.Make[record]().Draw(t, "old")
		body := Append(nil, &sent)
		if err := Decode(body, &got); err != nil || got.Name != sent.Name || !bytes.Equal(Append(nil, &got), body) {
			t.Fatalf("got %+v, %v", got, err)
		}
		if Decode(body[:rapid.IntRange(0, len(body)-1).Draw(t, "cut")], &got) == nil || Decode(body.Uint8(0), &got) == nil {
			t.Fatal("decoded a body of the wrong length")
		}
	})
}

func TestEmptySliceReplacesOldOne(t *testing.T) {
	got := []int{1}
	if err := Decode(Append(nil, new([]int)), &got); err != nil || len(got) > 0 {
		t.Errorf("got %v, %v", got, err)
	}
}

// Go does not define the behaviour of a bool whose byte is neither 0 nor 1.
func TestBoolIsZeroOrOne(t *testing.T) {
	if err := Decode([]byte{1, 2}, new([2]bool)); err == nil {
		t.Error("decoded 2 as a bool")
	}
}

func TestCountCannotClaimMoreThanTheBodyHolds(t *testing.T) {
	body := append(wire.Body(nil).Int64(1000), make([]byte, 1000)...)
	var before, after goruntime.MemStats
	goruntime.ReadMemStats(&before)
	err := Decode(body, new([]struct{ Cells [1 << 13]float64 }))
	goruntime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; err == nil || allocated > 1<<20 {
		t.Errorf("a body of %d B allocated %d B: %v", len(body), allocated, err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(Append(nil, &record{})))
	f.Add([]byte(Append(nil, &record{Flag: true, Name: "halo", Rows: [][]float32{{1}, nil}})))
	f.Add(append([]byte{0}, bytes.Repeat([]byte{0xff}, 64)...))
	f.Fuzz(func(t *testing.T, body []byte) {
		var v record
		if Decode(body, &v) == nil && !bytes.Equal(Append(nil, &v), body) {
			t.Errorf("%+v has two encodings", v)
		}
	})
}
