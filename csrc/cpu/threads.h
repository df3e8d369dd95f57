// The threads of the OpenMP runtime that torch has loaded.
#pragma once

namespace mmrec {

// Without one, the kernels run on one thread.
bool has_openmp();

// Calls work(data) on each of up to `threads` threads, and waits for them.
void on_threads(int threads, void (*work)(void*), void* data);

// Within `on_threads`, from 0.
int thread_number();

// Ends the calling thread's idle workers. The next parallel region starts new ones.
void stop_threads();

}  // namespace mmrec
