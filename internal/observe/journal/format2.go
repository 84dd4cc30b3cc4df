package journal

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
)

// In format 2, a RecordsFile is a series of complete gzip streams, which gzip calls members. Each member holds one
// record as a line, {"KEY":VALUE}, and a later record replaces an earlier one with the same key.
//
// The first member is the header, which gives the length of the file. The writer appends an update, and then
// overwrites the header with the new length. A kill can interrupt the first write but not the second, which lies
// within one page. Bytes beyond the length are therefore an unfinished update, and a shorter file is damaged.

const (
	keyLength = "length"
	// memberStart is gzip's magic number and its only compression method.
	memberStart = "\x1f\x8b\x08"
	// maxLineBytes is far above any record's size. It keeps a damaged record from filling the memory.
	maxLineBytes = 64 << 20
)

// Records holds the values of a rank's journal by key.
type Records map[string]json.RawMessage

// header returns the header for a file's length. It is not compressed, so its size is the same for every length.
func header(fileBytes int) []byte {
	const restOfGzipHeader, finalStoredBlock = "\x00\x00\x00\x00\x00\x00\xff", "\x01"
	line := fmt.Appendf(nil, "{%q:%10d}\n", keyLength, fileBytes)
	member := []byte(memberStart + restOfGzipHeader + finalStoredBlock)
	member = binary.LittleEndian.AppendUint16(member, uint16(len(line)))
	member = binary.LittleEndian.AppendUint16(member, ^uint16(len(line)))
	member = append(member, line...)
	member = binary.LittleEndian.AppendUint32(member, crc32.ChecksumIEEE(line))
	return binary.LittleEndian.AppendUint32(member, uint32(len(line)))
}

// compress returns the gzip member for a record.
func compress(zipper *gzip.Writer, key string, value any) ([]byte, error) {
	var member bytes.Buffer
	zipper.Reset(&member)
	if err := json.NewEncoder(zipper).Encode(map[string]any{key: value}); err != nil {
		return nil, fmt.Errorf("the record %q: %w", key, err)
	}
	err := zipper.Close()
	return bytes.Clone(member.Bytes()), err
}

// ParseRecords returns the latest intact record of each key in a [RecordsFile], and reports whether any record that was
// written is missing.
func ParseRecords(content []byte) (found Records, damaged bool) {
	var unzipper gzip.Reader
	var fileBytes int
	first, _ := readMember(&unzipper, content)
	err := json.Unmarshal(first[keyLength], &fileBytes)
	damaged = err != nil || fileBytes < 0 || fileBytes > len(content)
	if !damaged {
		content = content[:fileBytes]
	}
	found = Records{}
	for len(content) > 0 {
		record, memberBytes := readMember(&unzipper, content)
		maps.Copy(found, record)
		if memberBytes == 0 {
			damaged = true
			// The members after a damaged one are still good.
			next := bytes.Index(content[1:], []byte(memberStart))
			if next < 0 {
				break
			}
			memberBytes = 1 + next
		}
		content = content[memberBytes:]
	}
	delete(found, keyLength)
	return found, damaged
}

// readMember returns the record at the start of content and its size, or nil and 0 if it is damaged.
func readMember(unzipper *gzip.Reader, content []byte) (record Records, memberBytes int) {
	rest := bytes.NewReader(content)
	if unzipper.Reset(rest) != nil {
		return nil, 0
	}
	unzipper.Multistream(false)
	line, err := io.ReadAll(io.LimitReader(unzipper, maxLineBytes))
	if err != nil || json.Unmarshal(line, &record) != nil {
		return nil, 0
	}
	return record, len(content) - rest.Len()
}
