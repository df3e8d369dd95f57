// What this processor can run.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "common/kernels.h"

namespace mmrec {

// The instruction sets that this processor can run, slowest first.
std::vector<std::pair<std::string, const Kernels*>> cpu_kernels();

// Ends the calling thread's idle OpenMP workers. The next parallel region starts new ones.
void stop_threads();

}  // namespace mmrec
