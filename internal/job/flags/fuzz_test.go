package flags

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/base/format"
)

func FuzzParse(f *testing.F) {
	f.Add("", "-ll:force_kthreads -lg:inorder 1 -gex:obcount 160 -gex:bindcuda 0 -level dma=1,xplan=1,gpudma=1")
	f.Add(`-logfile "a b" -ll:gpu_ids 0,1`, "--ll:gpu=1 x -- -ll:cpu")
	f.Add("-ll:networks ucx,tcp -wd:idle off", "-level gex\n=1 -wd:timeout 1.5 -ll:csize 3.5g")
	for _, own := range table {
		f.Add("", own.name+" "+own.byDefault)
	}
	f.Fuzz(func(t *testing.T, env, line string) {
		args := strings.Split(line, " ")
		got, err := Parse(Defaults(), env, args)
		if err != nil {
			if strings.Contains(err.Error(), "\n") {
				t.Fatalf("the error is not one line: %q", err)
			}
			return
		}
		if strings.Contains(got.Notice, "\n") {
			t.Fatalf("the notice is not one line: %q", got.Notice)
		}
		if env == "" && !isSubsequence(got.Rest, args) {
			t.Fatalf("left %q of %q", got.Rest, args)
		}

		// The settings are valid and final, and nothing of Sluice's was left behind.
		again, err := Parse(got.Settings, "", got.Rest)
		if want := (Result{Settings: got.Settings, Rest: got.Rest}); err != nil || !reflect.DeepEqual(again, want) {
			t.Fatalf("parsing %+v again gave %+v, %v", want, again, err)
		}
	})
}

func isSubsequence(part, whole []string) bool {
	for _, word := range part {
		i := slices.Index(whole, word)
		if i < 0 {
			return false
		}
		whole = whole[i+1:]
	}
	return true
}

func FuzzSize(f *testing.F) {
	for _, text := range []string{"0", "7200", "3.5g", "256 KiB", "100000", "7.9e"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		bytes, err := ParseSize(text, 1)
		if err != nil || bytes > 1<<62 { // Above that, format.Bytes may round up out of range.
			return
		}
		back, err := ParseSize(format.Bytes(bytes), 1)
		if off := max(back-bytes, bytes-back); bytes < 0 || err != nil || off > bytes/20 {
			t.Fatalf("%q is %d bytes, written as %q, read back as %d, %v", text, bytes, format.Bytes(bytes), back, err)
		}
	})
}
