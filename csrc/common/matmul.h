// The dense product. It has a CPU kernel only: on a GPU it is torch's.
#pragma once

#include "common/views.h"

namespace mmrec {

// out = a @ b + addend, or with a's transpose in its place.
struct Matmul {
  View a;
  bool transposed;
  View b;
  const int64_t* rows;  // optional: the rows to take of a, or of b if a is transposed
  View addend;          // optional: one row for all, or a table, which may be `out`
  View out;
  bool rounded;  // float32 inputs may be rounded to int16
  // Optional, where there are no `rows`: memory that keeps the rounded form of a, or of b if a is
  // transposed, from one call to the next. Its first word is 0 until a call has filled it.
  View kept;

  // Where row r of a, or of its transpose, starts.
  template <class T>
  const T* a_row(int64_t r) const {
    return transposed ? a.as<T>() + r : a.row<T>(rows ? rows[r] : r);
  }
  template <class T>
  const T* b_row(int64_t k) const {
    return b.row<T>(rows && transposed ? rows[k] : k);
  }
};

struct Transpose {
  View x;
  View out;
};

}  // namespace mmrec
