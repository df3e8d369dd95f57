// What the exact and the rounded dense product share: how a product is cut into blocks and tiles.
#pragma once

#include "common/matmul.h"
#include "cpu/simd.h"

namespace mmrec::MMREC_ISA {

constexpr int kRows = 6;
constexpr int kVectors = kVectorBytes == 64 ? 4 : 2;  // with the rows, three registers in four
constexpr int64_t kBlockRows = 48 * kRows, kBlockColumns = 256, kBlockDepth = 256;

struct Range {
  int64_t begin;
  int64_t end;

  Range(int64_t part, int64_t size, int64_t count)
      : begin(lesser(count, part * size)), end(lesser(count, begin + size)) {}
  int64_t size() const { return end - begin; }
};

// One task: out[rows, columns] = addend + the part of the product that lies in `span` of its depth.
template <class T>
struct Block {
  Range rows;
  Range columns;
  Range span;
  View addend;
  T* out;
  T* scratch;
  float* kept;  // optional: the rounded form of the whole table that Matmul::kept is for
  bool is_filled;
};

// How many numbers of scratch `multiply_rounded` needs for a block of this size.
int64_t rounded_scratch(int64_t height, int64_t width, int64_t depth);
// And how many it keeps for a whole product.
int64_t rounded_kept(const Matmul& job);
void multiply_rounded(const Matmul& job, const Block<float>& block);

}  // namespace mmrec::MMREC_ISA
