// What the library does about signals. docs/embedding.md describes the result.
#ifndef SLUICE_SIGNALS_H
#define SLUICE_SIGNALS_H

#include <signal.h>

// checkHandlers makes the handlers that the host has installed since the last check safe for Go. checkFaultHandlers
// does that only for faults, which takes two system calls.
void checkHandlers(void);
void checkFaultHandlers(void);

// callUnlessItFaults calls a function, and abandons it at a bad memory access. Only one call may run at a time.
void callUnlessItFaults(void (*function)(void *), void *user);

// noteHostMask records the calling thread's signal mask. useHostMask gives that mask to one of Go's threads, while it
// runs the host's code.
void noteHostMask(void);
void useHostMask(sigset_t *previous);

// addSignalStack gives the calling thread a signal stack, unless it has one. Pass the result, which may be null, to
// removeSignalStack when the thread ends.
void *addSignalStack(void);
void removeSignalStack(void *added);

// holdTermination keeps SIGTERM from killing the process, unless the host has chosen what that signal does.
void holdTermination(void);

// delaySignals is sluice_delay_signals. It returns 0 or an errno. noteVerdictPrinted says that a verdict is ending the job.
int delaySignals(long long nanoseconds);
void noteVerdictPrinted(void);

#endif
