package ledger

// QuickCaller is like Caller, for a function that is marked go:noinline. It follows the frame pointers, because
// unwinding the stack would take a fifth of a small message's round trip. A call through a method value has no site.
//
//go:noinline
func QuickCaller() Site { return Site(outerReturnAddress()) }

// outerReturnAddress returns the address at which its caller's caller will return.
func outerReturnAddress() uintptr
