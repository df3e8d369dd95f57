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
};

struct Transpose {
  View x;
  View out;
};

}  // namespace mmrec
