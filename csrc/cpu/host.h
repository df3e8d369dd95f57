// What this processor can run.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "common/kernels.h"

namespace mmrec {

// The instruction sets that this processor can run, slowest first.
std::vector<std::pair<std::string, const Kernels*>> cpu_kernels();

}  // namespace mmrec
