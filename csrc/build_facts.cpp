#include "build_facts.h"

#if __has_include("no_cuda_reason.h")  // written by setup.py
#include "no_cuda_reason.h"
#else
#define MMREC_NO_CUDA_REASON "it was built for no CUDA architecture"
#endif

namespace mmrec {

namespace cuda {
extern const Kernels kKernels;
extern const int kRelease;
}  // namespace cuda

BuildFacts build_facts() {
  BuildFacts facts;
#ifdef MMREC_CUDA_ARCHITECTURES
  facts.cuda_kernels = &cuda::kKernels;
  facts.cuda_architectures = MMREC_CUDA_ARCHITECTURES;
  facts.cuda_release = cuda::kRelease;
#else
  facts.no_cuda_reason = MMREC_NO_CUDA_REASON;
#endif
#if __has_include("source_hashes.inc")  // written by CMake
  facts.source_hashes = {
#include "source_hashes.inc"
  };
#endif
  return facts;
}

}  // namespace mmrec
