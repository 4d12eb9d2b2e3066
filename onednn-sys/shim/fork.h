// Tells a runtime's shim that a fork may have left its threads behind.

#pragma once

#ifndef _WIN32
#include <pthread.h>
#endif
#ifdef __has_include
#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
#define KNOWS_IF_SINGLE_THREADED
#endif
#endif

namespace {

// The shim defines it. It runs in the child, unless the parent never had a second thread.
void on_threads_lost();

#ifdef _WIN32
// There is no fork.
static_assert(sizeof(&on_threads_lost), "");
#else
thread_local bool forks_among_threads = true;

void before_fork() {
#ifdef KNOWS_IF_SINGLE_THREADED
    forks_among_threads = !__libc_single_threaded;
#endif
}

void in_child() {
    if (forks_among_threads) on_threads_lost();
}

// At load, since the threads may be the host's, from before our first call.
const int fork_handlers_status = pthread_atfork(before_fork, nullptr, in_child);
#endif

} // namespace
