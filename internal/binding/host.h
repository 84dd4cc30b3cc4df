// The calls to the functions of a sluice_host, and the other things that Go needs to look after the host.
#ifndef SLUICE_HOST_H
#define SLUICE_HOST_H

#include "thread.h"

// setHost copies the functions. callStacks, callEnding and callFlush do nothing if theirs is null.
void setHost(const sluice_host *given);
void callStacks(void);
void callFlush(void);
void callEnding(sluice_ending ending);

// flushStreams writes out C's buffered output. It blocks if another thread has a stream's lock, or a pipe is full.
void flushStreams(void);

#endif
