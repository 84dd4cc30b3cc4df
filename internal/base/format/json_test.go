package format

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func TestWritersWithOneProcessIDDoNotCollide(t *testing.T) {
	path := filepath.Join(t.TempDir(), "report.json")
	var writers sync.WaitGroup
	for writer := range 4 {
		writers.Go(func() {
			for range 50 {
				var text string
				if err := WriteJSON(path, strings.Repeat("x", 1000*writer)); err != nil {
					t.Error(err)
				} else if err := ReadJSON(path, &text); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	if files, err := os.ReadDir(filepath.Dir(path)); len(files) != 1 {
		t.Errorf("the folder has %v, %v", files, err)
	}
}

func TestLinkIsWrittenThrough(t *testing.T) {
	link, target := filepath.Join(t.TempDir(), "link"), filepath.Join(t.TempDir(), "target")
	if err := os.Symlink(target, link); err != nil {
		t.Fatal(err)
	}
	if err := WriteJSON(link, 7); err != nil {
		t.Fatal(err)
	}
	if text, err := os.ReadFile(target); string(text) != "7\n" {
		t.Errorf("the link's target has %q, %v", text, err)
	}
}
