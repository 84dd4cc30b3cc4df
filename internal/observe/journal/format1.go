package journal

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// In format 1, a rank's folder holds numbered Badger v4 stores, whose values are gzip-compressed JSON. Badger was
// configured to put each value of 64 B or more into the store's value log, with its key and a checksum, and no
// record is smaller than that. The value logs alone therefore hold the whole journal. This file reads them without
// Badger, which would have to repair a store whose writer was killed, and which exits on some kinds of damage.

const (
	valueLogSuffix      = ".vlog"
	valueLogHeaderBytes = 20
	// keyVersionBytes is the size of the version that Badger appends to each key.
	keyVersionBytes = 8
)

// readFormat1 reads the stores from the oldest to the newest. There are two if the writer was killed while it filled
// the newer one.
func readFormat1(folder string) (found Records, damaged bool, _ error) {
	stores, err := numberedEntries(folder, "")
	if err != nil {
		return nil, false, err
	}
	found = Records{}
	for _, number := range stores {
		store := filepath.Join(folder, strconv.Itoa(number))
		files, err := os.ReadDir(store)
		if err != nil {
			return nil, false, err
		}
		for _, file := range files {
			if !strings.HasSuffix(file.Name(), valueLogSuffix) {
				continue
			}
			content, err := os.ReadFile(filepath.Join(store, file.Name()))
			if err != nil {
				return nil, false, err
			}
			damaged = parseValueLog(content, found) || damaged
		}
	}
	return found, damaged, nil
}

// parseValueLog adds the records that come before the first bad byte, and reports whether there is a bad byte. Trailing
// zeros are not damage, because a log that was never closed ends in them.
func parseValueLog(content []byte, into Records) (damaged bool) {
	content = content[min(len(content), valueLogHeaderBytes):]
	for {
		key, zipped, entryBytes := ParseValueLogEntry(content)
		if entryBytes == 0 {
			return len(bytes.TrimLeft(content, "\x00")) > 0
		}
		value, err := unzip(zipped)
		if err != nil {
			return true
		}
		into[key] = value
		content = content[entryBytes:]
	}
}

// ParseValueLogEntry parses the entry of a Badger value log at the start of content. It returns a size of 0 if there is
// no valid entry. An entry is two bytes of flags, three varints (the sizes of the key and the value, and an expiry
// time), the key, the value, and a CRC-32C of all those.
func ParseValueLogEntry(content []byte) (key string, value []byte, entryBytes int) {
	var fields [3]uint64
	keyAt := min(len(content), 2)
	for i := range fields {
		field, fieldBytes := binary.Uvarint(content[keyAt:])
		if fieldBytes <= 0 || field > uint64(len(content)) {
			return "", nil, 0
		}
		fields[i] = field
		keyAt += fieldBytes
	}
	valueAt := keyAt + int(fields[0])
	sumAt := valueAt + int(fields[1])
	if fields[0] < keyVersionBytes || sumAt+crc32.Size > len(content) ||
		binary.BigEndian.Uint32(content[sumAt:]) != crc32.Checksum(content[:sumAt], crc32.MakeTable(crc32.Castagnoli)) {
		return "", nil, 0
	}
	return string(content[keyAt : valueAt-keyVersionBytes]), content[valueAt:sumAt], sumAt + crc32.Size
}

func unzip(zipped []byte) ([]byte, error) {
	text, err := gzip.NewReader(bytes.NewReader(zipped))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(text)
}
