// Package wire defines the frames that ranks exchange: the header, the kinds and their credit classes (wire.go), the
// encoding of fields (body.go) and errors (error.go), and the greeting that precedes the frames (greeting.go). Each protocol defines the bodies of its own kinds. All
// integers are little-endian.
package wire

import "encoding/binary"

// Version identifies the whole protocol, including shared-memory layouts. Ranks of different versions do not connect.
const Version = 7

const (
	// HeaderBytes is the size of a header: the kind, then a 24-bit body length.
	HeaderBytes = 4
	// MaxBodyBytes limits the body of every frame but a Fragment or a Tail, so that a partly received frame fits a small buffer.
	MaxBodyBytes = 4096 - HeaderBytes
	// FragmentBytes is the length of each Fragment of an item but the last.
	FragmentBytes = 1 << 20
)

// A Kind says what a frame holds.
type Kind uint8

// An item is a payload of any size. It is sent as an opening frame of class Data, whose body starts with the payload's
// size, and then as Fragments. All other frames, except Abort, are control frames. They may come between an item's
// frames, but other items may not. A spawn is a request to run a task.
const (
	Credit   Kind = 1  // a class and the running total of its handled frames
	Fragment Kind = 2  // the next bytes of the open item
	Abort    Kind = 3  // the open item ends early
	Reject   Kind = 4  // an item's number and why it failed
	Received Kind = 10 // how many bytes of control frames have been read, and so need not be kept for a reconnection

	Put      Kind = 5  // opens an item: where to write it
	PutPiece Kind = 38 // opens an item: its position in a large copy, and the head of that copy's Put
	Request  Kind = 6  // asks the owner of a source to carry out a copy
	Done     Kind = 7  // the result of a Request
	StopCopy Kind = 8  // cancels a Request

	Bind      Kind = 9 // informs the owner of a user event that a Trigger call for it is pending, or no longer is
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
	LongSpawn  Kind = 20 // opens an item: a Spawn that is too long for a frame
	Result     Kind = 21
	LongResult Kind = 22
	StopTask   Kind = 23

	Offer    Kind = 24 // opens an item: the IPC handle of a copy's source, for the receiver to read from
	Unshare  Kind = 25 // asks a rank to close the IPC handles that it has opened
	Unshared Kind = 26

	Reserve Kind = 27 // opens an item with no payload: the destination of its RDMA writes
	Grant   Kind = 28 // the remote key for those writes
	Written Kind = 29 // how many more of their bytes are visible, and whether that is all
	Outcome Kind = 39 // their result at the destination, and whether that has released its memory

	// A spawn that is too large for credit is sent only once its receiver has reserved room for it.
	AskRoom    Kind = 30 // the size of its argument, and its priority
	Room       Kind = 31 // the answer
	LargeSpawn Kind = 32 // opens an item: the spawn
	ReturnRoom Kind = 33 // gives up reserved room that no spawn has used

	Tail Kind = 34 // more bytes of the last frame whose handler expects them

	ChunkReady   Kind = 35 // a signal from one member of a collective to another, during its transfer
	StopGroup    Kind = 36 // asks a member of a group that a verdict has broken to stop copying
	GroupStopped Kind = 37

	Signal        Kind = 40 // adds to a counter
	CheckedSignal Kind = 41 // opens an item with no payload: a Signal that its receiver may reject
	SignalFailed  Kind = 42 // the error of an operation that was to signal a counter
	CounterGone   Kind = 43 // informs a rank that a counter which it has signaled is freed, or is not one that it feeds

	// These are for sends and receives. Package message accounts for the credit of an envelope, by its size.
	Envelope  Kind = 45 // a message's tag, type and size, and usually what a Ready holds
	Ready     Kind = 46 // where the message's data is, or the data itself if it is small
	Withdraw  Kind = 47 // the message's send has failed or was canceled
	Answer    Kind = 48 // the result of the message
	Decision  Kind = 49 // whether the receiver takes an envelope that had no credit
	Want      Kind = 50 // asks a sender that lacks credit to offer a message with some tag
	AskValue  Kind = 51 // asks for a value that is too long for a frame
	LongValue Kind = 52 // opens an item: that value

	// Kinds is one more than the highest kind.
	Kinds = 53
)

// A Class is a set of kinds that share a window of credit, counted in frames. Each class has its own window, so that a
// class which runs out of credit never blocks another.
type Class uint8

// The classes.
const (
	// Reply frames need no credit, because each answers a frame that had credit.
	Reply Class = iota
	// Data credit is returned once an item's bytes are visible, so it is also the item's acknowledgement.
	Data
	// Work credit is returned when the requested operation has ended.
	Work
	// Query credit is returned as soon as the frame is read.
	Query
	// Message credit is also returned at once. It is for the bulk data of a collective, which the receiver asked for.
	Message
	// RootTask and NestedTask credit is counted in units of TaskUnitBytes, and is returned when the task starts. A
	// nested task is one that a task spawned.
	RootTask
	NestedTask
	// EagerStep credit is counted in units of StepUnitBytes, and is returned when a collective has taken the step.
	EagerStep

	// Classes is the number of classes.
	Classes
)

// TaskUnitBytes is how much of a spawn one unit of credit pays for.
const TaskUnitBytes = 256

// StepUnitBytes is how much of a step one unit of credit pays for.
const StepUnitBytes = 4 << 10

var classOf = [256]Class{
	Put: Data, PutPiece: Data, Offer: Data, Reserve: Data, LongSpawn: Data, LargeSpawn: Data, LongResult: Data, Request: Work, Piece: Message,
	Unshare: Query, Bind: Query, Subscribe: Query, Fire: Query, Cancel: Query, Step: Query, ChunkReady: Query, StopGroup: Query,
	Signal: Query, CheckedSignal: Data, SignalFailed: Query,
	LongValue: Data, Want: Query,
}

// Class returns the class whose credit a frame of this kind takes.
func (k Kind) Class() Class { return classOf[k] }

// Window returns how many frames of the class a rank may have outstanding at one peer. It divides a fixed budget among
// the peers, within a minimum and a maximum.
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
		return share(16384, 4, 4096) // The minimum is the share in the largest job.
	case EagerStep:
		return share(4096, 1, 256)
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
