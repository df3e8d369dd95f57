// What differs from one build to the next. It is kept out of bindings.cpp, which is slow to
// compile.
#pragma once

#include <map>
#include <string>

#include "common/kernels.h"

namespace mmrec {

struct BuildFacts {
  const Kernels* cuda_kernels = nullptr;
  std::string cuda_architectures;
  int cuda_release = 0;
  std::string no_cuda_reason;
  std::map<std::string, std::string> source_hashes;
};

BuildFacts build_facts();

}  // namespace mmrec
