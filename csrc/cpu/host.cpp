#include "cpu/host.h"

namespace mmrec {

namespace portable {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}
namespace avx512_vnni {
extern const Kernels kKernels;
}

std::vector<std::pair<std::string, const Kernels*>> cpu_kernels() {
  std::vector<std::pair<std::string, const Kernels*>> found = {{"portable", &portable::kKernels}};
#ifdef MMREC_X86
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return found;
  found.emplace_back("avx2", &avx2::kKernels);
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl")) {
    return found;
  }
  found.emplace_back("avx512", &avx512::kKernels);
  if (__builtin_cpu_supports("avx512vnni")) {
    found.emplace_back("avx512_vnni", &avx512_vnni::kKernels);
  }
#endif
  return found;
}

}  // namespace mmrec
