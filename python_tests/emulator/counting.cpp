// Counts the launches, and each thread's loads from each buffer.
//
// For this the kernels are compiled with -fsanitize=thread, which calls a function before every
// load. These functions stand in for that sanitizer's library, so the kernels report nothing
// themselves.
#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "device.h"

namespace emulator {
namespace {

struct Buffer {
  size_t bytes;
  std::vector<int> loads_by_thread = {};  // in the running block
  int most_loads = 0;
};

std::map<uintptr_t, Buffer> buffers;
int launches;

void count_load(const void* from) {
  if (launches == 0) return;  // the library may still be loading
  const auto address = reinterpret_cast<uintptr_t>(from);
  const auto after = buffers.upper_bound(address);
  if (after == buffers.begin()) return;
  auto& [start, buffer] = *std::prev(after);
  if (address - start >= buffer.bytes) return;
  buffer.loads_by_thread.resize(block_size.x);
  buffer.most_loads = std::max(buffer.most_loads, ++buffer.loads_by_thread[thread_index.x]);
}

}  // namespace

void count_launch() { ++launches; }

void count_next_block() {
  for (auto& [start, buffer] : buffers) buffer.loads_by_thread.clear();
}

}  // namespace emulator

extern "C" {

void emulator_watch(uintptr_t start, size_t bytes) { emulator::buffers[start] = {bytes}; }

// The most loads that any one thread has made from this buffer, which is then no longer watched.
int emulator_most_loads(uintptr_t start) {
  return emulator::buffers.extract(start).mapped().most_loads;
}

int emulator_take_launches() { return std::exchange(emulator::launches, 0); }

#define ACCESSES(size)                                                         \
  void __tsan_read##size(void* from) { emulator::count_load(from); }           \
  void __tsan_unaligned_read##size(void* from) { emulator::count_load(from); } \
  void __tsan_write##size(void*) {}                                            \
  void __tsan_unaligned_write##size(void*) {}
ACCESSES(1)
ACCESSES(2)
ACCESSES(4)
ACCESSES(8)
ACCESSES(16)

void __tsan_read_range(void* from, size_t) { emulator::count_load(from); }
void __tsan_write_range(void*, size_t) {}
void __tsan_vptr_update(void*, void*) {}
void __tsan_init() {}
}
