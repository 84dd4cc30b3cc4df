// Package wire defines the frames that ranks exchange: the header, the kinds
// and their credit classes. Each protocol owns the bodies of its own kinds.
// All integers are little-endian.
package wire

import "encoding/binary"

// Version is that of the whole protocol, shared-memory layouts included. Ranks
// of different versions refuse each other.
const Version = 4

const (
	// HeaderBytes is the size of a header: the kind, then a 24-bit body length.
	HeaderBytes = 4
	// MaxBodyBytes limits the body of every frame but a Fragment, so that a
	// partly received one fits a small buffer.
	MaxBodyBytes = 4096 - HeaderBytes
	// FragmentBytes is the length of each Fragment but an item's last.
	FragmentBytes = 1 << 20
)

// A Kind says what a frame holds.
type Kind uint8

// An item is a payload of any size. It travels as an opening frame of class
// Data, whose body starts with the payload's size, and then in Fragments.
// Other frames may come between those, but other items may not.
const (
	Credit   Kind = 1 // a class and the running total of its frames dealt with
	Fragment Kind = 2 // the next bytes of the open item
	Abort    Kind = 3 // the open item ends early
	Reject   Kind = 4 // an item's number and why it failed

	Put      Kind = 5 // opens an item: where to write it
	Request  Kind = 6 // asks the owner of a source to carry out a copy
	Done     Kind = 7 // the result of a Request
	StopCopy Kind = 8 // cancels a Request

	Bind      Kind = 9 // tells the owner of a user event that a trigger waits for it, or no longer does
	Subscribe Kind = 11
	Trigger   Kind = 12 // the result of an event that was subscribed to
	Fire      Kind = 13 // asks the owner of a user event to fire it
	Fired     Kind = 14
	Cancel    Kind = 15 // asks the owner of an event to cancel its operation

	Step  Kind = 16 // the start of one step of a collective
	Pull  Kind = 17 // asks for the rest of a Step
	Piece Kind = 18 // part of that rest

	// A spawn takes credit by its size, which package task accounts for.
	Spawn      Kind = 19
	LongSpawn  Kind = 20 // opens an item: the same, too long for a frame
	Result     Kind = 21
	LongResult Kind = 22
	StopTask   Kind = 23

	Offer    Kind = 24 // opens an item: where on a GPU to fetch a copy from, by CUDA IPC
	Unshare  Kind = 25 // asks a rank to close what it has opened for that
	Unshared Kind = 26

	Reserve Kind = 27 // opens an item with no payload: where its remote writes will go
	Grant   Kind = 28 // the key for those
	Written Kind = 29 // how many more of their bytes are visible, and whether that is all

	// A spawn that is too large for credit goes only into room that its receiver has set aside.
	AskRoom    Kind = 30 // the size of its argument, and its priority
	Room       Kind = 31 // the answer
	LargeSpawn Kind = 32 // opens an item: the spawn
	ReturnRoom Kind = 33 // no spawn has gone into that room, and none will

	// Kinds is one more than the highest kind.
	Kinds = 34
)

// A Class is a set of kinds that share a window of credit, counted in frames.
// Classes are apart so that one which is used up never blocks another.
type Class uint8

// The classes.
const (
	// Reply frames need no credit: each answers a frame that had some.
	Reply Class = iota
	// Data credit returns once an item's bytes are visible, and so doubles as
	// its acknowledgement.
	Data
	// Work credit returns when the operation that was asked for has ended.
	Work
	// Query credit returns as soon as the frame is read.
	Query
	// Message credit does too. It is for the bulk of a collective, which has been
	// asked for.
	Message
	// RootTask and NestedTask credit counts TaskUnitBytes, and returns when the
	// task starts. A nested task is one that a task spawned.
	RootTask
	NestedTask

	// Classes is the number of classes.
	Classes
)

// TaskUnitBytes is how much of a spawn one unit of credit pays for.
const TaskUnitBytes = 256

var classOf = [256]Class{
	Put: Data, Offer: Data, Reserve: Data, LongSpawn: Data, LargeSpawn: Data, LongResult: Data, Request: Work, Piece: Message,
	Unshare: Query, Bind: Query, Subscribe: Query, Fire: Query, Cancel: Query, Step: Query,
}

// Class returns the class whose credit a frame of this kind takes.
func (k Kind) Class() Class { return classOf[k] }

// Window returns how many frames of the class a rank may have outstanding at
// one peer. It shares a fixed budget among the peers, within limits.
func (c Class) Window(ranks int) uint64 {
	share := func(budget, least, most int) uint64 {
		return uint64(min(max(budget/max(ranks-1, 1), least), most))
	}
	switch c {
	case Data:
		return 4096 // An item takes no memory at its receiver.
	case Work, Query:
		return share(8192, 32, 1024)
	case Message:
		return share(2048, 8, 64)
	case RootTask, NestedTask:
		return share(16384, 4, 4096) // The least is the share in the largest job.
	default:
		return 0
	}
}

// AppendHeader appends the header of a frame.
func AppendHeader(b []byte, kind Kind, bodyBytes int) []byte {
	return binary.LittleEndian.AppendUint32(b, uint32(kind)|uint32(bodyBytes)<<8)
}

// ParseHeader reads the header at the start of b.
func ParseHeader(b []byte) (kind Kind, bodyBytes int) {
	word := binary.LittleEndian.Uint32(b)
	return Kind(word), int(word >> 8)
}
