// Stands in for csrc/cuda/platform.cuh and for the part of CUDA that the kernels use.
#pragma once

#include <algorithm>
#include <cstring>
#include <map>
#include <type_traits>
#include <utility>

#include "device.h"

#define CUDART_VERSION 0
#define __global__
#define __device__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define threadIdx emulator::thread_index
#define blockIdx emulator::block_index
#define blockDim emulator::block_size

using __half = _Float16;

struct __nv_bfloat16 {
  uint16_t bits;

  __nv_bfloat16() = default;
  explicit __nv_bfloat16(float value) {
    const uint32_t wide = __builtin_bit_cast(uint32_t, value);
    bits = value != value ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  explicit operator float() const { return __builtin_bit_cast(float, uint32_t{bits} << 16); }
};

inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }

// For functions that touch only the emulator's own memory, and are called too often to instrument.
#define UNCHECKED __attribute__((no_sanitize("address", "thread", "undefined")))

inline int atomicAdd(int* to, int value) { return (*to += value) - value; }
inline void __threadfence() {}
inline void __syncthreads() { emulator::sync_block(); }
inline void __syncwarp(int line = __builtin_LINE()) { emulator::meet_warp(~0u, line, 0); }

template <class T>
UNCHECKED T __shfl_sync(unsigned mask, T value, int lane, int line = __builtin_LINE()) {
  using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  const uint64_t* posts = emulator::meet_warp(mask, line, __builtin_bit_cast(Bits, value));
  return __builtin_bit_cast(T, static_cast<Bits>(posts[lane % 32]));
}

template <class T>
UNCHECKED T __shfl_xor_sync(unsigned mask, T value, int distance, int line = __builtin_LINE()) {
  return __shfl_sync(mask, value, threadIdx.x ^ distance, line);
}

UNCHECKED inline unsigned __ballot_sync(unsigned mask, bool vote, int line = __builtin_LINE()) {
  const uint64_t* votes = emulator::meet_warp(mask, line, vote);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= votes[lane] << lane;
  return bits;
}

using cudaStream_t = void*;
enum cudaError_t { cudaSuccess, cudaErrorInvalidValue };
enum { cudaFuncAttributeMaxDynamicSharedMemorySize, cudaDevAttrMultiProcessorCount };

namespace emulator {

// The limits are those of sm_75, the smallest GPU that the build targets.
inline std::map<const void*, int> shared_limits;
inline cudaError_t last_error = cudaSuccess;

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), int64_t blocks, int threads, int shared_bytes,
            Arguments... arguments) {
  static_assert((sizeof(Parameters) + ...) <= 4096 &&
                (std::is_trivially_copyable_v<Parameters> && ...));
  const int limit = shared_limits.emplace(reinterpret_cast<void*>(kernel), 48 << 10).first->second;
  if (blocks < 1 || blocks > INT32_MAX || threads < 1 || threads > 1024 || shared_bytes > limit) {
    last_error = cudaErrorInvalidValue;
    return;
  }
  run_grid(blocks, threads, shared_bytes, [&] { kernel(arguments...); });
}

}  // namespace emulator

#define MMREC_LAUNCH(kernel, blocks, threads, shared_bytes, stream, ...) \
  emulator::launch(kernel, blocks, threads, shared_bytes, __VA_ARGS__)

inline const char* cudaGetErrorString(cudaError_t) { return "invalid launch or argument"; }
inline cudaError_t cudaGetLastError() { return std::exchange(emulator::last_error, cudaSuccess); }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }

inline cudaError_t cudaDeviceGetAttribute(int* value, int, int) {
  *value = emulator::multiprocessors;
  return cudaSuccess;
}

inline cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t) {
  std::memset(to, byte, bytes);
  return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, int, int bytes) {
  if (bytes > 64 << 10) return cudaErrorInvalidValue;
  emulator::shared_limits[reinterpret_cast<void*>(kernel)] = bytes;
  return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel*, int threads,
                                                          size_t shared_bytes) {
  *blocks = std::min<int>(1024 / threads, (64 << 10) / std::max<size_t>(shared_bytes, 1));
  return cudaSuccess;
}

namespace mmrec::cuda {

template <class T>
T& shared_memory() {
  return *static_cast<T*>(emulator::shared_memory(sizeof(T)));
}

struct alignas(16) Bytes16 {
  uint32_t words[4];
};

inline void copy_async(void* shared, const void* global) {
  const Bytes16 bytes = *static_cast<const Bytes16*>(global);
  emulator::start_copy(shared, &bytes);
}

inline void commit_copies() { emulator::commit_copies(); }

template <int kPending>
void wait_copies() {
  emulator::wait_copies(kPending);
}

inline void load_matrices(uint32_t (&out)[4], const __half* row, int line = __builtin_LINE()) {
  emulator::require_shared(row);
  const emulator::Posts rows = emulator::post_fragments(line, row, 16);
  const int lane = threadIdx.x % 32;
  for (int m = 0; m < 4; ++m) std::memcpy(&out[m], rows[8 * m + lane / 4] + 4 * (lane % 4), 4);
}

inline void multiply_add(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                         int line = __builtin_LINE()) {
  const uint32_t fragments[6] = {a[0], a[1], a[2], a[3], b0, b1};
  emulator::multiply_add(sums, emulator::post_fragments(line, fragments, sizeof fragments));
}

}  // namespace mmrec::cuda
