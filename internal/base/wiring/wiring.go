// Package wiring marks the parts of the public packages that only the runtime
// uses.
package wiring

// Token is a parameter of exported functions that are not for applications.
// No other module can name it, which keeps those functions, and the types that
// only they return, outside the compatibility promise.
type Token struct{ _ struct{} }
