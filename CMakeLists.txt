cmake_minimum_required(VERSION 3.24)
project(mmrec_fast LANGUAGES CXX)

set(MMREC_FAST_CUDA_ARCHS "" CACHE STRING "As CMAKE_CUDA_ARCHITECTURES. Empty for a CPU build.")

if(MSVC)
  message(FATAL_ERROR "mmrec-fast needs GCC or Clang. On Windows, install it under WSL.")
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_ARCHITECTURES ${MMREC_FAST_CUDA_ARCHS})
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Link-time optimisation could move one instruction set's code into another's.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
include_directories(csrc ${CMAKE_BINARY_DIR})
link_libraries(${CMAKE_DL_LIBS})
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-ffp-contract=fast;-fno-math-errno>")

# With these, the package can tell that a checkout has moved on from its build.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_SOURCE_DIR}
     csrc/*.h csrc/*.cpp csrc/*.cuh csrc/*.cu)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
foreach(source ${sources})
  file(SHA256 ${CMAKE_SOURCE_DIR}/${source} hash)
  string(APPEND source_hashes "{\"${source}\", \"${hash}\"},\n")
endforeach()
file(CONFIGURE OUTPUT source_hashes.inc CONTENT "${source_hashes}")

pybind11_add_module(_mmrec_fast csrc/bindings.cpp csrc/build_facts.cpp csrc/cpu/host.cpp
                    csrc/cpu/threads.cpp)
# It only passes arguments on, and takes twice as long to compile at -O3.
set_source_files_properties(csrc/bindings.cpp PROPERTIES COMPILE_OPTIONS -O1)

file(GLOB cpu_sources CONFIGURE_DEPENDS csrc/cpu/*.cpp)
list(FILTER cpu_sources EXCLUDE REGEX "/(host|threads)\\.cpp$")

# Call this for the plainest instruction set first. Where several of them instantiate one inline
# function from outside their namespace, the linker keeps the first, which all of them can run.
function(add_instruction_set name sources)
  add_library(${name} OBJECT ${sources})
  target_compile_definitions(${name} PRIVATE MMREC_ISA=${name})
  target_compile_options(${name} PRIVATE ${ARGN})
  target_link_libraries(_mmrec_fast PRIVATE ${name})
endfunction()

add_instruction_set(portable "${cpu_sources}")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  add_instruction_set(avx2 "${cpu_sources}" ${avx2})
  add_instruction_set(avx512 "${cpu_sources}" ${avx512})
  # Only the kernels that multiply in int16 gain from VNNI. host.cpp takes the others from avx512.
  set(int16_sources ${cpu_sources})
  list(FILTER int16_sources INCLUDE REGEX "/(filter|shortlist|topk|knn|matmul|matmul_rounded)\\.cpp$")
  add_instruction_set(avx512_vnni "${int16_sources}" ${avx512} -mavx512vnni)
  target_compile_definitions(_mmrec_fast PRIVATE MMREC_X86)
endif()

if(MMREC_FAST_CUDA_ARCHS)
  enable_language(CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS csrc/cuda/*.cu)
  target_sources(_mmrec_fast PRIVATE ${cuda_sources})
  set_target_properties(_mmrec_fast PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static)
  string(REPLACE ";" " " architectures "${MMREC_FAST_CUDA_ARCHS}")
  set_source_files_properties(csrc/build_facts.cpp PROPERTIES COMPILE_DEFINITIONS
                              "MMREC_CUDA_ARCHITECTURES=\"${architectures}\"")
endif()
