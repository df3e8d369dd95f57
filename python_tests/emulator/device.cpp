// Built without sanitizers, which know nothing of switched stacks.
#include "device.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <numeric>
#include <random>
#include <vector>

#include "cpu/host.h"

// The emulated extension has no CPU kernels.
namespace mmrec {
std::vector<std::pair<std::string, const Kernels*>> cpu_kernels() { return {}; }
bool has_openmp() { return false; }
void stop_threads() {}
}  // namespace mmrec

namespace emulator {

Index thread_index, block_index, block_size;
int multiprocessors = 1;
int mutation = 0;

namespace {

constexpr int kWarp = 32;
constexpr int kMaxThreads = 1024;
constexpr size_t kStackBytes = 256 << 10;
constexpr int kPoison = 0xff;  // NaN in every float type, and -1 as an index

struct Copy {
  void* to;
  unsigned char bytes[16];
};

struct Fiber {
  void* resume[5];
  bool started = false;
  bool waits_for_block;
  std::vector<Copy> open_copies;
  std::deque<std::vector<Copy>> copy_groups;
};

struct Warp {
  std::vector<int> ready;
  int arrived, line, round;
  // Two rounds, since a lane may post again before the others have read the last.
  uint64_t posts[2][kWarp];
  unsigned char fragments[2][kWarp][kLaneBytes];
};

Fiber fibers[kMaxThreads];
Warp warps[kMaxThreads / kWarp];
void* scheduler[5];
std::linear_congruential_engine<uint64_t, 6364136223846793005, 1, 0> random_order;
const std::function<void()>* running_kernel;
unsigned char* shared;
size_t shared_size;
int live, at_barrier;

[[gnu::noinline]] void jump(void** to) { __builtin_longjmp(to, 1); }

[[gnu::noinline]] void give_way() {
  if (__builtin_setjmp(fibers[thread_index.x].resume) == 0) jump(scheduler);
}

void fiber_main() {
  for (;;) {
    (*running_kernel)();
    --live;
    give_way();
  }
}

[[gnu::noinline]] void run_fiber(int thread) {
  thread_index.x = thread;
  if (__builtin_setjmp(scheduler) != 0) return;
  Fiber& fiber = fibers[thread];
  if (fiber.started) jump(fiber.resume);
  fiber.started = true;
  static ucontext_t context;
  getcontext(&context);
  // Stacks of one size would all end in the same few sets of the processor's cache.
  constexpr size_t kStagger = 17 * 64;  // an odd number of cache lines
  const size_t bytes = kStackBytes + thread % 64 * kStagger;
  context.uc_stack = {std::malloc(bytes), 0, bytes};
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

// One warp runs as far as it can before the next starts: the widest gap that a barrier must close.
void run_block(int threads) {
  std::vector<int> order(threads / kWarp);
  std::iota(order.begin(), order.end(), 0);
  for (int w : order) warps[w].arrived = 0;
  for (int t = 0; t < threads; ++t) {
    fibers[t].waits_for_block = true;
    fibers[t].open_copies.clear();
    fibers[t].copy_groups.clear();
  }
  for (live = at_barrier = threads; live > 0;) {
    if (at_barrier != live) fail("deadlock: some lanes wait for others that never come");
    at_barrier = 0;
    for (int t = 0; t < threads; ++t) {
      if (std::exchange(fibers[t].waits_for_block, false)) warps[t / kWarp].ready.push_back(t);
    }
    std::shuffle(order.begin(), order.end(), random_order);
    for (int w : order) {
      for (std::vector<int>& ready = warps[w].ready; !ready.empty();) {
        // The generator's high bits are its best, and scaling them spares a slow division.
        const size_t chosen = (random_order() >> 32) * ready.size() >> 32;
        std::swap(ready[chosen], ready.back());
        const int thread = ready.back();
        ready.pop_back();
        run_fiber(thread);
      }
    }
  }
}

}  // namespace

void fail(const char* why) {
  std::fprintf(stderr, "emulator: %s (block %u, thread %u)\n", why, block_index.x, thread_index.x);
  std::_Exit(1);
}

void run_grid(int64_t blocks, int threads, int shared_bytes, const std::function<void()>& kernel) {
  if (threads % kWarp) fail("a block must be whole warps");
  count_launch();
  running_kernel = &kernel;
  block_size.x = threads;
  shared_size = shared_bytes;
  shared = static_cast<unsigned char*>(std::malloc(shared_bytes));
  std::vector<unsigned> order(blocks);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random_order);
  for (const unsigned block : order) {
    block_index.x = block;
    std::memset(shared, kPoison, shared_size);
    count_next_block();
    run_block(threads);
  }
  std::free(shared);
}

void* shared_memory(size_t bytes) {
  if (bytes > shared_size) fail("the launch asked for too little shared memory");
  return shared;
}

void require_shared(const void* address) {
  const size_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(shared);
  if (offset >= shared_size || offset % 16) fail("expected 16 aligned bytes of shared memory");
}

void sync_block() {
  fibers[thread_index.x].waits_for_block = true;
  ++at_barrier;
  give_way();
}

const uint64_t* meet_warp(unsigned mask, int line, uint64_t value) {
  if (mask != 0xffffffffu) fail("only whole warps may meet");
  const int lane = thread_index.x % kWarp, first = thread_index.x - lane;
  Warp& warp = warps[first / kWarp];
  if (warp.arrived > 0 && warp.line != line) fail("the lanes of a warp met at different places");
  warp.line = line;
  uint64_t* posts = warp.posts[warp.round];
  posts[lane] = value;
  if (++warp.arrived == kWarp) {
    warp.arrived = 0;
    warp.round ^= 1;
    for (int t = first; t < first + kWarp; ++t) warp.ready.push_back(t);
  }
  give_way();
  return posts;
}

Posts post_fragments(int line, const void* fragment, size_t bytes) {
  Warp& warp = warps[thread_index.x / kWarp];
  const auto fragments = warp.fragments[warp.round];
  std::copy_n(static_cast<const unsigned char*>(fragment), bytes,
              fragments[thread_index.x % kWarp]);
  meet_warp(~0u, line, 0);
  return fragments;
}

void start_copy(void* to, const void* bytes16) {
  require_shared(to);
  Copy& copy = fibers[thread_index.x].open_copies.emplace_back(Copy{to, {}});
  std::memcpy(copy.bytes, bytes16, 16);
  std::memset(to, kPoison, 16);
}

void commit_copies() {
  Fiber& fiber = fibers[thread_index.x];
  fiber.copy_groups.push_back(std::exchange(fiber.open_copies, {}));
}

void wait_copies(size_t pending) {
  for (auto& groups = fibers[thread_index.x].copy_groups; groups.size() > pending;
       groups.pop_front()) {
    for (const Copy& copy : groups.front()) std::memcpy(copy.to, copy.bytes, 16);
  }
}

static const auto kHalfValues = [] {
  std::array<float, 1 << 16> table;
  for (int i = 0; i < 1 << 16; ++i)
    table[i] = __builtin_bit_cast(_Float16, static_cast<uint16_t>(i));
  return table;
}();

// mma.m16n8k16. Each lane has posted its four registers of A and its two of B. Register r of A, on
// lane l, holds row l / 4 + 8 * (r % 2) and columns 2 * (l % 4) + 8 * (r / 2) and the next. Like
// the hardware, it rounds toward zero.
void multiply_add(float (&sums)[4], Posts fragments) {
  const int lane = thread_index.x % kWarp;
  const auto element = [&](int row, int k, int reg) {
    uint16_t bits;
    std::memcpy(&bits, fragments[row % 8 * 4 + k % 8 / 2] + 4 * reg + 2 * (k % 2), 2);
    return kHalfValues[bits];
  };
  for (int i = 0; i < 4; ++i) {
    const int row = lane / 4 + 8 * (i / 2), column = 2 * (lane % 4) + i % 2;
    double sum = sums[i];
#pragma GCC unroll 16
    for (int k = 0; k < 16; ++k)
      sum += element(row, k, row / 8 + 2 * (k / 8)) * element(column, k, 4 + k / 8);
    sums[i] = static_cast<float>(sum);
    if (std::fabs(sums[i]) > std::fabs(sum)) sums[i] = std::nextafter(sums[i], 0.0f);
  }
}

}  // namespace emulator

extern "C" [[gnu::visibility("default")]] void emulator_configure(int seed, int multiprocessors,
                                                                  int mutation) {
  emulator::random_order.seed(seed);
  emulator::multiprocessors = multiprocessors;
  emulator::mutation = mutation;
}
