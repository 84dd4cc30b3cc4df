package transport

// A Guardable is a Conn that can be handed the application's own memory, which may fault.
type Guardable interface {
	// Guarded returns the same connection, or nil if it cannot after all. Where its Read or Write
	// meets a fault, it counts the bytes before that and stays usable. The error is then
	// syscall.EFAULT, or else it comes from the next call. The fault may lie in any of the bytes
	// that were not counted.
	Guarded() Conn
}
