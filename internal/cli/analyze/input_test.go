package analyze

import (
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"
)

func zipped(t *testing.T, text string) string {
	t.Helper()
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, err := w.Write([]byte(text))
	if err := errors.Join(err, w.Close()); err != nil {
		t.Fatal(err)
	}
	return b.String()
}

func TestEveryEncodingAndPrefixGivesTheSameReport(t *testing.T) {
	half := len(frozenLog) / 2
	for name, log := range map[string]string{
		"plain":           frozenLog,
		"grep -n":         prefixed("logs/a rather long name [2].log:17:", frozenLog),
		"grep --color":    strings.ReplaceAll(frozenLog, "started", "\x1b[01;31m\x1b[Kstarted\x1b[m\x1b[K"),
		"srun -l":         prefixed(" 3: ", frozenLog),
		"mpirun":          prefixed("[1,3]<stderr>:", frozenLog),
		"sluice run":      prefixed("[rank 3] ", frozenLog),
		"from a mail":     strings.ReplaceAll(frozenLog, " - ", "\u00a0– "),
		"CRLF":            strings.ReplaceAll(frozenLog, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(frozenLog, "\n", "\r"),
		"trailing blanks": strings.ReplaceAll(frozenLog, "\n", " \t\n"),
		"no last newline": strings.TrimSuffix(frozenLog, "\n"),
		"BOM":             "\ufeff" + frozenLog,
		"UTF-16":          "\xff\xfe" + strings.Join(strings.Split(frozenLog, ""), "\x00") + "\x00",
		"no times":        regexp.MustCompile(` +\d+\.\d+ `).ReplaceAllString(frozenLog, " "),
		"other output":    prefixed("step {1} started \x00\xff\n[0 - ab] 1.0 {3}{app}: completed\n50%... ", frozenLog),
		"long line":       strings.Repeat("x", 3*bufferBytes) + "\n" + frozenLog,
		"lines twice":     eachLine(frozenLog, func(line string) string { return line + line }),
		"log twice":       frozenLog + prefixed("a.log:", frozenLog),
		"greps first":     grep(" completed ", frozenLog) + grep(" started ", frozenLog) + frozenLog,
		"plans last":      grep("{dma}", frozenLog) + grep("{xplan}", frozenLog),
		"gzip":            zipped(t, frozenLog),
		"gzip in parts":   zipped(t, frozenLog[:half]) + zipped(t, frozenLog[half:]),
	} {
		t.Run(name, func(t *testing.T) {
			whole, bytewise := analyzed(t, log), reportOf(t, read(t, iotest.OneByteReader(strings.NewReader(log))))
			checkFrozen(t, whole)
			if whole.Text(0) != bytewise.Text(0) {
				t.Errorf("read at once:\n%s\nread by bytes:\n%s", whole.Text(0), bytewise.Text(0))
			}
		})
	}
}

func TestGzipCutShortIsReadAsFarAsItGoes(t *testing.T) {
	data := zipped(t, frozenLog)
	r := analyzed(t, data[:len(data)-4])
	checkFrozen(t, r)
	checkContains(t, r, "log: the gzip data is damaged or cut short after line")
}

func TestInputThatCannotBeRead(t *testing.T) {
	for input, says := range map[string]string{"\x1f\x8bnonsense...": "log: bad gzip data", "\x28\xb5\x2f\xfd...": "log: compressed with zstd"} {
		if err := New().Read("log", strings.NewReader(input)); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q gave %v, want %q", input, err, says)
		}
	}
	if err := New().Read("log", iotest.ErrReader(os.ErrPermission)); !errors.Is(err, os.ErrPermission) {
		t.Errorf("a failed read gave %v", err)
	}
}

func TestFolder(t *testing.T) {
	dir, a := t.TempDir(), New()
	if err := errors.Join(
		os.Mkdir(filepath.Join(dir, "node"), 0o700),
		os.WriteFile(filepath.Join(dir, "a.log"), []byte(finished.through(completed)), 0o600),
		os.WriteFile(filepath.Join(dir, "node", "b.gz"), []byte(zipped(t, frozen.through(started)+dependent.through(created))), 0o600),
		os.Symlink(dir, filepath.Join(dir, "loop")),
		os.Symlink("gone", filepath.Join(dir, "dangling")),
		a.ReadPath(dir),
	); err != nil {
		t.Fatal(err)
	}
	r := reportOf(t, a)
	checkFrozen(t, r)
	checkContains(t, r, "skipped: ", "dangling")
}
