package watchdog

import "fmt"

// Any is the From or the Tag of a receive that takes any source or any tag.
const Any = -1

// A Message holds the details of an [Operation] that is a send or a receive.
type Message struct {
	// From and To are the ranks of the two ends. A receive's From and Tag are those that it was called with.
	From int `json:"from"`
	To   int `json:"to"`
	Tag  int `json:"tag"`
	// Bytes is the size of a send's message, or of a receive's region.
	Bytes int64 `json:"bytes"`
}

// name returns a text such as "to rank 3 with tag 7".
func (m *Message) name(kind string) string {
	peer, tag := fmt.Sprintf("from rank %d", m.From), fmt.Sprintf("tag %d", m.Tag)
	if kind == "send" {
		peer = fmt.Sprintf("to rank %d", m.To)
	} else if m.From == Any {
		peer = "from any source"
	}
	if m.Tag == Any {
		tag = "any tag"
	}
	return peer + " with " + tag
}
