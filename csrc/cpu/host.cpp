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
void topk(const Context& context, const Search& search);
void knn(const Context& context, const Search& search);
void matmul(const Context& context, const Matmul& job);
}  // namespace avx512_vnni

#ifdef MMREC_X86
static Kernels with_vnni(Kernels kernels) {
  kernels.topk = avx512_vnni::topk;
  kernels.knn = avx512_vnni::knn;
  kernels.matmul = avx512_vnni::matmul;
  return kernels;
}
#endif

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
    static const Kernels kVnniKernels = with_vnni(avx512::kKernels);
    found.emplace_back("avx512_vnni", &kVnniKernels);
  }
#endif
  return found;
}

}  // namespace mmrec
