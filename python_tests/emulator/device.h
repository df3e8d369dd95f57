// A GPU of sorts. A block's threads are fibers, which run one at a time in a seeded order and give
// way only where CUDA says that they wait. Whatever CUDA leaves undefined aborts the process.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace emulator {

struct Index {
  unsigned x;
};
extern Index thread_index, block_index, block_size;
extern int multiprocessors;
extern int mutation;  // see mutations.py

constexpr int kLaneBytes = 32;
using Posts = const unsigned char (*)[kLaneBytes];

[[noreturn]] void fail(const char* why);

void run_grid(int64_t blocks, int threads, int shared_bytes, const std::function<void()>& kernel);
void* shared_memory(size_t bytes);
void require_shared(const void* address);
void sync_block();

// All 32 lanes post a value from the same source line, and each then sees every lane's.
const uint64_t* meet_warp(unsigned mask, int line, uint64_t value);
// The same for the tensor cores' fragments, which are wider.
Posts post_fragments(int line, const void* fragment, size_t bytes);

// The destination is spoilt at once and filled as late as allowed, so that both an early read and
// a late one by another thread see poison.
void start_copy(void* shared, const void* bytes16);
void commit_copies();
void wait_copies(size_t pending);

// See counting.cpp.
void count_launch();
void count_next_block();

void multiply_add(float (&sums)[4], Posts fragments);

}  // namespace emulator
