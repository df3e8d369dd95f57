// Rows read and written 16 bytes a thread.
#pragma once

#include <type_traits>

#include "cuda/runtime.cuh"

namespace mmrec::cuda {

// The largest power of two, up to 16, that divides `bytes`.
constexpr size_t alignment_of(size_t bytes) { return lesser<size_t>(16, bytes & -bytes); }

template <class T, int kCount>
struct alignas(alignment_of(sizeof(T) * kCount)) Pack {
  T values[kCount];
};

// The pack at this place in a row.
template <int kCount, class T>
__device__ __forceinline__ Pack<T, kCount> load_pack(const T* row, int64_t place) {
  return reinterpret_cast<const Pack<T, kCount>*>(row)[place];
}

template <class T, class From, int kCount>
__device__ __forceinline__ Pack<T, kCount> converted(const Pack<From, kCount>& from) {
  Pack<T, kCount> to;
#pragma unroll
  for (int c = 0; c < kCount; ++c) to.values[c] = static_cast<T>(from.values[c]);
  return to;
}

template <class T, class From, int kCount>
__device__ __forceinline__ void store_pack(T* row, int64_t place, const Pack<From, kCount>& pack) {
  reinterpret_cast<Pack<T, kCount>*>(row)[place] = converted<T>(pack);
}

// sums += weight * pack. The sums may have more values than the pack.
template <class T, int kSums, class From, int kCount>
__device__ __forceinline__ void add_scaled(Pack<T, kSums>& sums, T weight,
                                           const Pack<From, kCount>& pack) {
#pragma unroll
  for (int c = 0; c < kCount; ++c) sums.values[c] += weight * static_cast<T>(pack.values[c]);
}

template <class T, int kCount>
__device__ __forceinline__ Pack<T, kCount> shuffle_xor(Pack<T, kCount> pack, int distance) {
#pragma unroll
  for (int c = 0; c < kCount; ++c) {
    pack.values[c] = __shfl_xor_sync(kAllLanes, pack.values[c], distance);
  }
  return pack;
}

template <class... Views>
bool aligned(const Views&... views) {
  return ((reinterpret_cast<uintptr_t>(views.data) % 16 == 0) && ...);
}

// Calls body(count) with the number of T in a pack, as a constant: 16 bytes of them if the tables
// are aligned and that many divide the width, or else one.
template <class T, class Body>
void with_pack_size(int64_t width, bool tables_aligned, Body body) {
  constexpr int kCount = 16 / sizeof(T);
  if (tables_aligned && width % kCount == 0) return body(std::integral_constant<int, kCount>{});
  body(std::integral_constant<int, 1>{});
}

}  // namespace mmrec::cuda
