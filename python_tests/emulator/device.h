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
extern int mutation;  // see mutations.py

[[noreturn]] void fail(const char* why);

void run_grid(int64_t blocks, int threads, int shared_bytes, const std::function<void()>& kernel);
void* shared_memory(size_t bytes);
void sync_block();

// All 32 lanes post a value from the same source line, and each then sees every lane's.
const uint64_t* meet_warp(unsigned mask, int line, uint64_t value);

// See counting.cpp.
void count_launch();
void count_next_block();

}  // namespace emulator
