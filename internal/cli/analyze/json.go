package analyze

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
)

const indent = "  "

// WriteJSON writes the report as one indented object. The lists of copies come last, and
// are written a copy at a time, since encoding/json would hold all their text in memory.
func (r *Report) WriteJSON(w io.Writer) error {
	head, err := json.MarshalIndent(r, "", indent)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(w) // It keeps its first error for Flush.
	_, _ = out.Write(bytes.TrimSuffix(head, []byte("\n}")))
	if err := r.Stuck.writeJSON(out, "stuck"); err != nil {
		return err
	}
	if err := r.Waiting.writeJSON(out, "waiting"); err != nil {
		return err
	}
	_, _ = out.WriteString("\n}\n")
	return out.Flush()
}

// writeJSON adds the list to an object that is open and has a member already.
func (l List) writeJSON(out *bufio.Writer, key string) error {
	_, _ = fmt.Fprintf(out, ",\n%s%q: [", indent, key)
	separator, end := "", "]"
	for c := range l.All() {
		text, err := json.MarshalIndent(&c, indent+indent, indent)
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintf(out, "%s\n%s%s", separator, indent+indent, text); err != nil {
			return err
		}
		separator, end = ",", "\n"+indent+"]"
	}
	_, err := out.WriteString(end)
	return err
}
