package analyze

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
)

const indent = "  "

// WriteJSON writes the report as one indented object. It writes the lists of copies last and one copy at a time,
// because encoding/json would hold all their text in memory.
func (r *Report) WriteJSON(w io.Writer) error {
	head, err := json.MarshalIndent(r, "", indent)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(w) // Flush returns the first error of any write.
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

// writeJSON adds the list to an unclosed object that already has a member.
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
