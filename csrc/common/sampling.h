// Sampling: the same draws on every device.
#pragma once

#include "common/views.h"

namespace mmrec {

// The finaliser of SplitMix64 (Steele, Lea and Flood, 2014).
MMREC_SHARED uint64_t mix(uint64_t z) {
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ULL;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebULL;
  return z ^ (z >> 31);
}

// The seed is mixed first, so that neighbouring seeds do not give shifted copies of one stream.
MMREC_SHARED uint64_t random_bits(uint64_t seed, uint64_t position) {
  constexpr uint64_t kGamma = 0x9e3779b97f4a7c15ULL;
  return mix(mix(seed + kGamma) + (position + 1) * kGamma);
}

// Strictly between 0 and 1.
MMREC_SHARED double uniform_of(uint64_t bits) {
  return (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52;
}

// floor(bits * bound / 2^64), for a bound below 2^32.
MMREC_SHARED int64_t scale_below(uint64_t bits, uint64_t bound) {
  return ((bits >> 32) * bound + (((bits & 0xffffffffULL) * bound) >> 32)) >> 32;
}

// In the order of the messages in mmrec_fast/ops/faults.py.
enum class Fault : int { kUser, kPositive, kNegative, kNoItemLeft };

// Host memory in which a kernel leaves bad input for Python to raise: for each fault, one more than
// the limit (zero means no fault) and an offending value. Any one of several writers may win.
struct Faults {
  volatile int64_t* slots;

  MMREC_SHARED void report(Fault fault, int64_t value, int64_t limit) const {
    slots[2 * static_cast<int>(fault) + 1] = value;
    slots[2 * static_cast<int>(fault)] = limit + 1;
  }
  MMREC_SHARED bool in_range(Fault fault, int64_t index, int64_t limit) const {
    if (index >= 0 && index < limit) return true;
    report(fault, index, limit);
    return false;
  }
};

struct Sampler {
  Csr seen;
  int64_t items;
  const int64_t* seed;       // in device memory, so that a replayed CUDA graph can advance it
  int64_t offset;            // the position of the first draw in the whole batch
  const int64_t* positions;  // optional: each draw's position, counted from `offset`

  // Draws a rank among the items that the user lacks and finds that item by bisection. There is no
  // rejection, so a nearly full row costs no more than an empty one. Gives -1 after a fault.
  MMREC_SHARED int64_t draw(int64_t user, int64_t b, const Faults& faults) const {
    if (!faults.in_range(Fault::kUser, user, seen.rows)) return -1;
    const int32_t* row = seen.indices + seen.indptr[user];
    const int64_t degree = seen.indptr[user + 1] - seen.indptr[user];
    if (degree == items) {
      faults.report(Fault::kNoItemLeft, user, items);
      return -1;
    }
    const uint64_t bits =
        random_bits(*seed, static_cast<uint64_t>(offset) + (positions ? positions[b] : b));
    const int64_t rank = scale_below(bits, items - degree);
    return rank + partition_point(degree, [&](int64_t i) { return row[i] - i <= rank; });
  }
};

struct SampleNegatives {
  Sampler sampler;
  View users;
  View negatives;
  Faults faults;
};

// Where `position` lands in the shuffle of [0, count) that `key` picks. A Feistel network permutes
// the next power of four, and is applied until it falls in range; a random rotation then makes each
// position's landing exactly uniform.
MMREC_SHARED int64_t shuffled(uint64_t position, uint64_t count, uint64_t key) {
  int half = 1;
  while (uint64_t{1} << 2 * half < count) ++half;
  const uint64_t mask = (uint64_t{1} << half) - 1;
  do {
    for (uint64_t round = 1; round <= 6; ++round) {
      const uint64_t right = position & mask;
      position = right << half | ((position >> half ^ mix(key + (round << 32 | right))) & mask);
    }
  } while (position >= count);
  return (position + scale_below(key, count)) % count;
}

// Row b of `out` is `held` draws from one part of the row users[b], then draws from the rest of it.
struct SampleNeighbors {
  Csr graph;
  const int64_t* seed;
  int64_t held;
  View users;
  View out;
  Faults faults;

  MMREC_SHARED void draw(int64_t b, int64_t slot) const {
    int64_t& result = out.row<int64_t>(b)[slot];
    const int64_t user = users.as<int64_t>()[b];
    result = -1;
    if (!faults.in_range(Fault::kUser, user, graph.rows)) return;
    const int64_t degree = graph.indptr[user + 1] - graph.indptr[user];
    const int64_t apart = lesser(held, (degree + 1) / 2);
    const int64_t pool = slot < held ? apart : degree - apart;
    if (pool == 0) return;
    const int64_t position = slot < held ? slot % pool : apart + (slot - held) % pool;
    result = graph.indices[graph.indptr[user] + shuffled(position, degree, random_bits(*seed, b))];
  }
};

}  // namespace mmrec
