package untyped

import (
	"fmt"
	"testing"
)

func TestMadeUpSignaturesDoNotPileUp(t *testing.T) {
	for length := range 3 * maxTypes {
		parsed, err := ParseType(fmt.Sprintf("[%d]uint8", length))
		if err != nil {
			t.Fatal(err)
		}
		if err := parsed.Check(make([]byte, length)); err != nil {
			t.Fatal(err)
		}
	}
	cached := 0
	for range types.Range {
		cached++
	}
	if cached > maxTypes {
		t.Errorf("%d types are cached", cached)
	}
}
