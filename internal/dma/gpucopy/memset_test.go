package gpucopy

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/dma/layout"
	"github.com/sluice/sluice/internal/gpu/device"
)

// run does on the host what a GPU would do with some two-dimensional transfers. A pointer is an offset in memory.
func run(memory []byte, transfers []device.Transfer) {
	for _, t := range transfers {
		word := binary.LittleEndian.AppendUint32(nil, t.Value)[:t.Unit]
		for row := range max(t.Rows, 1) {
			dst := memory[int64(t.Dst)+row*t.DstPitch:][:t.Width]
			if t.Kind == device.Fill {
				copy(dst, bytes.Repeat(word, len(dst)))
			} else {
				copy(dst, memory[int64(t.Src)+row*t.SrcPitch:])
			}
		}
	}
}

func TestFillByMemsets(t *testing.T) {
	for _, c := range []struct {
		name       string
		valueBytes int
		run        int64
		dims       []region.Dim
		possible   bool
	}{
		{"bytes", 1, 100, nil, true},
		{"bytes at an odd pitch", 1, 5, []region.Dim{{Count: 9, Stride: 7}}, true},
		{"words in three dimensions", 4, 8, []region.Dim{{Count: 3, Stride: 12}, {Count: 3, Stride: 64}}, true},
		{"transposed words", 4, 4, []region.Dim{{Count: 3, Stride: 64}, {Count: 3, Stride: 8}}, true},
		{"several words", 12, 120, nil, true},
		{"several words in rows", 8, 24, []region.Dim{{Count: 7, Stride: 40}}, true},
		{"too many words", 4 * (maxWords + 1), 4 * (maxWords + 1), nil, false},
		{"several words at an odd pitch", 3, 3, []region.Dim{{Count: 4, Stride: 7}}, false},
	} {
		value := make([]byte, c.valueBytes)
		for i := range value {
			value[i] = byte(i + 1)
		}
		l := layoutOf(16, c.run, c.dims)
		transfers, possible := appendFill(nil, 0, *l, value)
		if possible != c.possible {
			t.Errorf("%s: possible is %v", c.name, possible)
		}
		if !possible {
			continue
		}
		got, want := make([]byte, 1024), make([]byte, 1024)
		run(got, transfers)
		layout.NewPattern(value, l.Bytes()).Fill(want, l, 0, l.Bytes())
		if !bytes.Equal(got, want) {
			t.Errorf("%s: the transfers %+v fill the wrong bytes", c.name, transfers)
		}
	}
}
