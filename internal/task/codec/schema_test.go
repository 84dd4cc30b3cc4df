package codec

import (
	"bytes"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/region"
)

func mustParse(t testing.TB, signature string) *Schema {
	t.Helper()
	s, err := Parse(signature)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestASchemaAcceptsJustWhatGoCanDecode(t *testing.T) {
	signature, _ := Signature(reflect.TypeFor[record]())
	schema := mustParse(t, signature)
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.Make[record]().Draw(t, "value")
		body := Append(nil, &value)
		if _, err := schema.Walk(body); err != nil {
			t.Fatal(err)
		}
		for range 20 {
			damaged := append(bytes.Clone(body), 0)[:len(body)+rapid.IntRange(-1, 1).Draw(t, "longer")]
			damaged[rapid.IntRange(0, len(damaged)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
			if _, err := schema.Walk(damaged); (err == nil) != (Decode(damaged, new(record)) == nil) {
				t.Fatalf("Go and the schema disagree about %q: %v", damaged, err)
			}
		}
	})
}

func TestASchemaFindsEveryUserEvent(t *testing.T) {
	event := func(c string) string { return strings.Repeat(c, 20) }
	body := event("a") + event("-") + "\x02\x00\x00\x00\x00\x00\x00\x00" + "\x01" + event("b") + "\x00" + event("c")
	found, err := mustParse(t, "{[1]UserEvent,Event,[]{bool,UserEvent}}").Walk([]byte(body))
	if got := string(bytes.Join(found, nil)); err != nil || got != event("a")+event("b")+event("c") {
		t.Errorf("found %q, %v", got, err)
	}
}

func TestBadSignaturesAreRefused(t *testing.T) {
	for _, signature := range []string{
		"", "double", "int,int", "{int", "{int,}", "{,int}", "{int}}", "[", "[]", "[]{}", "[-1]int", "[01]int", "[x]int", "[2]", "{int[]int}",
		"[99999999999999]int", "[1048576][1048576]int", strings.Repeat("{", 1<<20),
	} {
		if _, err := Parse(signature); err == nil {
			t.Errorf("accepted %.40q", signature)
		}
	}
}

// C holds a region as the bytes that this package gives it.
func TestARegionEncodesItselfLikeAnyValue(t *testing.T) {
	r, _, _ := region.Strided(region.Place{Rank: 1, GPU: 2}, arith.ElementOf(reflect.TypeFor[complex64]()), []int{3, 4, 5, 6}, []int{8, 32, 256, 2048})
	r.Handle, r.Offset = region.Handle{Incarnation: 7, Slot: 8, Generation: 9}, 10
	var own [region.EncodedBytes]byte
	r.Encode(&own)
	var back region.Region
	if wellFormed := back.Decode(&own); !wellFormed || back != r || !bytes.Equal(own[:], Append(nil, &r)) {
		t.Errorf("%#v became %q, and then %#v", r, own, back)
	}
}
