package fault

import (
	"strings"
	"testing"
)

var pinned = []Code{
	1: Invalid, 2: Handle, 3: Memory, 4: GPU, 5: Closed, 6: Refused, 7: Forgotten, 8: Mismatch, 9: Verdict, 10: Usage,
	11: Canceled, 12: Task, 13: Limit,
}

func TestCodesArePinned(t *testing.T) {
	for number, code := range pinned {
		if int(code) != number || number > 0 && codeNames[code] == "" {
			t.Errorf("code %d is now %d, named %q", number, code, codeNames[code])
		}
	}
	if len(codeNames) != len(pinned)-1 {
		t.Error("a code is not pinned")
	}
	if text := Code(200).Error(); !strings.Contains(text, "200") {
		t.Errorf("an unknown code reads %q", text)
	}
}
