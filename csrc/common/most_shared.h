// For each item, the others with which it shares the most groups. It has a CPU kernel only.
#pragma once

#include "common/views.h"

namespace mmrec {

// Each row of `indices` is best first, and ends in -1 where too few items share `least` groups.
struct MostShared {
  Csr groups;   // of each item
  Csr members;  // its transpose
  Csr recount;  // optional: other groups of each item, by which the pairs that were found are
                // ranked
  int64_t least;
  View indices;
};

}  // namespace mmrec
