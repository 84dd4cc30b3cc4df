package wiring

// A Placement is where a rank is in its job, and how others can reach it.
type Placement struct {
	// Launcher is what started the rank, or is empty.
	Launcher string `json:"launcher"`
	// Node counts from 0, in the order of the nodes' first ranks.
	Node int `json:"node"`
	// Mappable is set if the ranks of its node may use its memory directly.
	Mappable   bool        `json:"mappable"`
	Transports []Transport `json:"transports"`
	// Interfaces are those that it would listen on in a job of several hosts, best first.
	Interfaces []Interface `json:"interfaces"`
	// Pairings have the interface that a rank on each visible GPU would prefer.
	Pairings []Pairing `json:"pairings,omitempty"`
}

// An Interface is one address of a network interface. Its speed is 0 if unknown.
type Interface struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	Mbps    int    `json:"mbps"`
}

// A Pairing is a GPU's ordinal and the interface nearest it.
type Pairing struct {
	GPU       int    `json:"gpu"`
	Interface string `json:"interface"`
	Distance  string `json:"distance"`
}

// A Transport is a network that a rank has, or lacks.
type Transport struct {
	Network string `json:"network"`
	// Detail says what it runs on, and Absent why the rank lacks it.
	Detail string `json:"detail,omitempty"`
	Absent string `json:"absent,omitempty"`
}
