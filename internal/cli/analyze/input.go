package analyze

import (
	"bufio"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"unicode/utf8"
)

// unsupportedFormats are the compressed formats that are recognized only to give a clear error.
var unsupportedFormats = []struct{ magic, name string }{
	{"\x28\xb5\x2f\xfd", "zstd"}, {"\xfd7zXZ", "xz"}, {"BZh", "bzip2"}, {"PK\x03\x04", "zip"},
}

// ReadPath reads a file, or the files in and below a folder in the order of their names.
func (a *Analyzer) ReadPath(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return a.readFile(path)
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		// A job's folder holds more than logs, so an entry that cannot be read is only noted.
		if err := a.readEntry(path, entry); err != nil {
			a.note("skipped: %v", err)
		}
	}
	return nil
}

// readEntry reads one entry of a folder. It skips pipes, which could block, and links to folders, which could loop.
func (a *Analyzer) readEntry(folder string, entry fs.DirEntry) error {
	if !os.IsPathSeparator(folder[len(folder)-1]) {
		folder += string(os.PathSeparator)
	}
	path := folder + entry.Name() // filepath.Join would resolve ".." without regard to links.
	if entry.IsDir() {
		return a.ReadPath(path)
	}
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	return a.readFile(path)
}

func (a *Analyzer) readFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(a.Read(path, file), file.Close())
}

// Read reads one log, plain or compressed with gzip. The name is for messages.
func (a *Analyzer) Read(name string, r io.Reader) error {
	a.at = position{file: name}
	source := bufio.NewReader(r)
	if !startsWith(source, "\x1f\x8b") {
		if err := a.readText(source); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	}
	unzipped, err := gzip.NewReader(source)
	if err == nil {
		err = a.readText(bufio.NewReader(unzipped))
	}
	switch {
	case err == nil:
	case a.at.line == 0:
		return fmt.Errorf("%s: bad gzip data: %w", name, err)
	default: // A killed job leaves a truncated file, whose lines are still useful.
		a.note("%s: the gzip data is damaged or cut short after line %d (%v)", name, a.at.line, err)
	}
	return nil
}

func (a *Analyzer) readText(r *bufio.Reader) error {
	for _, p := range unsupportedFormats {
		if startsWith(r, p.magic) {
			return fmt.Errorf("compressed with %s; unpack it first", p.name)
		}
	}
	switch {
	case startsWith(r, "\xff\xfe"):
		return a.readLines(&utf16Reader{r, binary.LittleEndian})
	case startsWith(r, "\xfe\xff"):
		return a.readLines(&utf16Reader{r, binary.BigEndian})
	}
	return a.readLines(r)
}

func startsWith(r *bufio.Reader, magic string) bool {
	head, _ := r.Peek(len(magic)) // The next Read returns the error again.
	return string(head) == magic
}

// A utf16Reader decodes UTF-16, which PowerShell's ">" writes. Characters outside the basic plane, which no record
// needs, become U+FFFD.
type utf16Reader struct {
	source *bufio.Reader
	order  binary.ByteOrder
}

func (u *utf16Reader) Read(p []byte) (int, error) {
	n := 0
	for n+utf8.UTFMax <= len(p) {
		unit, err := u.source.Peek(2)
		if err != nil {
			return n, err
		}
		n += utf8.EncodeRune(p[n:], rune(u.order.Uint16(unit)))
		_, _ = u.source.Discard(2) // It cannot fail after Peek.
	}
	return n, nil
}
