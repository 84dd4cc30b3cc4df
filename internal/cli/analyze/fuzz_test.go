package analyze

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func FuzzRead(f *testing.F) {
	f.Add(frozenLog)
	f.Add(sluiceLog)
	f.Add(prefixed("[1,3]<stderr>: ", strings.Replace(frozen.through(started), " started", "[0 - a] 1.0 {1}{dma}: x\r\n started", 1)))
	f.Add("3: \x1b[mGPU is lost\n" + grep(" started ", frozenLog))
	f.Fuzz(func(t *testing.T, log string) {
		a := New()
		if a.Read("log", strings.NewReader(log)) != nil {
			return // The input starts like a compressed file.
		}
		r := reportOf(t, a)
		encoded, err := json.Marshal(r)
		if err != nil {
			t.Fatal(err)
		}
		if stuck := int64(len(r.Stuck)); stuck > r.Started || stuck < r.Started-r.Completed-r.Failed {
			t.Errorf("the counts do not add up: %s", encoded)
		}
		if r.Advice != nil && (r.Advice.Obcount <= max(64, 2*(r.RanksSeen-1)) || !slices.ContainsFunc(r.Stuck, func(c Copy) bool { return c.RemoteWrite })) {
			t.Errorf("bad advice: %s", encoded)
		}
		if strings.ContainsRune(r.Text(0), escape) {
			t.Errorf("a control sequence in %q", r.Text(0))
		}
		if bytewise := reportOf(t, read(t, iotest.OneByteReader(strings.NewReader(log)))); len(log) < longLineBytes && bytewise.Text(0) != r.Text(0) {
			t.Errorf("read at once:\n%s\nread by bytes:\n%s", r.Text(0), bytewise.Text(0))
		}
	})
}
