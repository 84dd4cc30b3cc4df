package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/base/region"
)

const (
	// maxNesting bounds the recursion of Parse and Walk.
	maxNesting = 1000
	// maxFixedBytes keeps the size of a fixed array from overflowing.
	maxFixedBytes = 1 << 40
	countBytes    = 8
)

// leafBytes has the size of each type that a signature names by a word, except string.
var leafBytes = map[string]int{
	"bool": 1, "int8": 1, "uint8": 1, "int16": 2, "uint16": 2, "float16": 2, "bfloat16": 2, "int32": 4, "uint32": 4, "float32": 4,
	"int": 8, "uint": 8, "uintptr": 8, "int64": 8, "uint64": 8, "float64": 8, "complex64": 8, "complex128": 16,
	"Region": region.EncodedBytes, "Memory": 8, "Event": 20, "UserEvent": 20, "Counter": 16,
}

// A Schema is a parsed signature. It lets Sluice handle the encoded values of a language other than Go.
type Schema struct {
	// word names a leaf. A struct has fields. An array or a slice has an element, and a slice's length is -1.
	word    string
	fields  []*Schema
	element *Schema
	length  int
	// minBytes is the size of the shortest value. If plain is set, any bytes of that size are a value with no user event.
	minBytes int
	plain    bool
}

// Parse reads a signature, which must have no spaces.
func Parse(signature string) (*Schema, error) {
	s, rest, err := parse(signature, 0)
	if err == nil && rest != "" {
		err = fmt.Errorf("%q follows a whole type; put several types in braces", rest)
	}
	return s, err
}

func parse(text string, depth int) (_ *Schema, rest string, _ error) {
	switch {
	case depth > maxNesting:
		return nil, "", fmt.Errorf("it is nested more than %d deep", maxNesting)
	case strings.HasPrefix(text, "{"):
		return parseStruct(text[1:], depth)
	case strings.HasPrefix(text, "["):
		return parseList(text[1:], depth)
	}
	end := strings.IndexAny(text+",", ",{}[]")
	word, rest := text[:end], text[end:]
	if word == "string" {
		return &Schema{element: &Schema{minBytes: 1, plain: true}, length: -1, minBytes: countBytes}, rest, nil
	}
	size, known := leafBytes[word]
	if !known {
		return nil, "", fmt.Errorf("%q is no type; use a name such as int, float64, string or Region", word)
	}
	return &Schema{word: word, minBytes: size, plain: word != "bool" && word != "UserEvent"}, rest, nil
}

func parseStruct(text string, depth int) (_ *Schema, rest string, _ error) {
	s := &Schema{plain: true}
	for !strings.HasPrefix(text, "}") {
		if len(s.fields) > 0 {
			var separated bool
			text, separated = strings.CutPrefix(text, ",")
			if !separated {
				return nil, "", errors.New("a struct lacks a comma or its closing brace")
			}
		}
		field, rest, err := parse(text, depth+1)
		if err != nil {
			return nil, "", err
		}
		s.fields, s.minBytes, s.plain, text = append(s.fields, field), s.minBytes+field.minBytes, s.plain && field.plain, rest
	}
	return s, text[1:], nil
}

func parseList(text string, depth int) (_ *Schema, rest string, _ error) {
	digits, text, closed := strings.Cut(text, "]")
	if !closed {
		return nil, "", errors.New("a bracket is not closed")
	}
	element, rest, err := parse(text, depth+1)
	switch {
	case err != nil:
		return nil, "", err
	case digits == "" && element.minBytes == 0:
		return nil, "", errors.New("the elements of a slice are empty")
	case digits == "":
		return &Schema{element: element, length: -1, minBytes: countBytes}, rest, nil
	}
	length, err := strconv.Atoi(digits)
	if err != nil || length < 0 || strconv.Itoa(length) != digits || length > maxFixedBytes/max(element.minBytes, 1) {
		return nil, "", fmt.Errorf("%q is no length for an array", digits)
	}
	return &Schema{element: element, length: length, minBytes: length * element.minBytes, plain: element.plain || length == 0}, rest, nil
}

var errShort = errors.New("it ends too soon")

// Walk checks that encoded is exactly one value, and returns the encoding of each user event in it.
func (s *Schema) Walk(encoded []byte) (userEvents [][]byte, _ error) {
	rest, err := s.walk(encoded, &userEvents)
	if err == nil && len(rest) > 0 {
		err = fmt.Errorf("%d B are left over; the fields of a struct have no padding", len(rest))
	}
	return userEvents, err
}

func (s *Schema) walk(b []byte, userEvents *[][]byte) (rest []byte, err error) {
	switch {
	case len(b) < s.minBytes:
		return nil, errShort
	case s.word == "bool" && b[0] > 1:
		return nil, fmt.Errorf("a bool is %d, not 0 or 1", b[0])
	case s.word == "UserEvent":
		*userEvents = append(*userEvents, slices.Clip(b[:s.minBytes]))
	}
	if s.plain || s.word != "" {
		return b[s.minBytes:], nil
	}
	length := s.length
	if length < 0 {
		count := binary.LittleEndian.Uint64(b)
		b = b[countBytes:]
		if count > uint64(len(b)/s.element.minBytes) {
			return nil, errShort
		}
		length = int(count)
		if s.element.plain {
			return b[length*s.element.minBytes:], nil
		}
	}
	for i := 0; i < length && err == nil; i++ {
		b, err = s.element.walk(b, userEvents)
	}
	for i := 0; i < len(s.fields) && err == nil; i++ {
		b, err = s.fields[i].walk(b, userEvents)
	}
	return b, err
}
