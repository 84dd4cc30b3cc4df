package transport

// Length returns the number of bytes in parts.
func Length(parts [][]byte) int {
	n := 0
	for _, part := range parts {
		n += len(part)
	}
	return n
}

// Gather appends the bytes of part and then of parts to b, until it has limit bytes. It
// returns what is left of both.
func Gather(b []byte, limit int, part []byte, parts [][]byte) (_, _ []byte, _ [][]byte) {
	for len(b) < limit && len(part)+len(parts) > 0 {
		if len(part) == 0 {
			part, parts = parts[0], parts[1:]
		}
		take := min(limit-len(b), len(part))
		b, part = append(b, part[:take]...), part[take:]
	}
	return b, part, parts
}
