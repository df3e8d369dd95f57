// `#pragma omp` would link the compiler's own runtime, which for Clang is not torch's. Two pools
// would then spin on the same cores, and a forked child would wait forever for the one that was not
// stopped. So these calls go to torch's runtime. GCC's, LLVM's and Intel's all have them.
#include "cpu/threads.h"

#include <dlfcn.h>

namespace mmrec {
namespace {

struct OpenMP {
  void (*parallel)(void (*work)(void*), void* data, unsigned threads, unsigned flags);
  int (*thread_number)();
  int (*pause)(int kind);
};

template <class Function>
void find(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library ? library : RTLD_DEFAULT, name));
}

const OpenMP& openmp() {
  static const OpenMP found = [] {
    void* torch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
    OpenMP runtime;
    find(torch, "GOMP_parallel", runtime.parallel);
    find(torch, "omp_get_thread_num", runtime.thread_number);
    find(torch, "omp_pause_resource_all", runtime.pause);
    return runtime;
  }();
  return found;
}

}  // namespace

bool has_openmp() { return openmp().parallel != nullptr; }

void on_threads(int threads, void (*work)(void*), void* data) {
  has_openmp() ? openmp().parallel(work, data, threads, 0) : work(data);
}

int thread_number() { return has_openmp() ? openmp().thread_number() : 0; }

void stop_threads() {
  constexpr int kSoftPause = 1;
  if (openmp().pause) openmp().pause(kSoftPause);
}

}  // namespace mmrec
