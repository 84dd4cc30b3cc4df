// Package binding implements include/sluice.h on package untyped. It holds no protocol and no algorithm: it checks C's
// arguments, turns them into the engines' types, and turns errors into codes.
//
// Each public function is a line of calls.c, which refuses a forked child and passes the thread's state (thread.h) to a
// Go function of a similar name. That function reads its arguments through a call (call.go, arguments.go, options.go),
// which remembers the first bad one. handles.go numbers the objects that C holds, and errors.go sets a thread's last
// error. Most other files follow the sections of the header.
//
// The rest fit Go into a process that is not its own: signals.c, sigmask.c and signals.go for signals, floats.h for
// the floating-point mode, fork.c for forked children, callers.c and stacks.go for the threads that reports show, and
// host.go for the time after a verdict.
//
// sluice.h is a link to the header, because the go command rebuilds a package only for the files in its own folder.
package binding
