// How Python's tensors, graphs and contexts become the kernels' arguments.
//
// A tensor is read through its public Python attributes, so the build needs no torch header.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <memory>

#include "common/views.h"

namespace mmrec {

namespace py = pybind11;

inline Csr csr(const View& indptr, const View& indices) {
  return {indptr.as<int32_t>(), indices.as<int32_t>(), indptr.rows - 1, indices.rows};
}

// Its Python objects are made once and never freed, since they may outlive the interpreter.
class TensorReader {
 public:
  View view_of(py::handle tensor) const {
    if (!call(tensor, is_contiguous_).cast<bool>()) {
      throw std::invalid_argument("a kernel expected a contiguous tensor");
    }
    const auto shape = py::tuple(py::getattr(tensor, shape_));
    const auto side = [&](size_t axis) {
      return axis < shape.size() ? shape[axis].cast<int64_t>() : 1;
    };
    return {reinterpret_cast<void*>(call(tensor, data_ptr_).cast<uintptr_t>()), side(0), side(1),
            dtype_of(tensor)};
  }

 private:
  static py::handle name(const char* text) { return PyUnicode_InternFromString(text); }

  static py::object call(py::handle object, py::handle method) {
    PyObject* result = PyObject_CallMethodNoArgs(object.ptr(), method.ptr());
    if (result == nullptr) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(result);
  }

  DType dtype_of(py::handle tensor) const {
    const py::object dtype = py::getattr(tensor, dtype_);
    if (!dtype_codes_.contains(dtype))
      dtype_codes_[dtype] = static_cast<int>(dtype_named(py::str(dtype)));
    return static_cast<DType>(dtype_codes_[dtype].cast<int>());
  }

  static DType dtype_named(const std::string& name) {
    if (name == "torch.float32") return DType::kFloat32;
    if (name == "torch.float64") return DType::kFloat64;
    if (name == "torch.float16") return DType::kFloat16;
    if (name == "torch.bfloat16") return DType::kBFloat16;
    if (name == "torch.int32") return DType::kInt32;
    if (name == "torch.int64") return DType::kInt64;
    if (name == "torch.bool") return DType::kBool;
    throw std::invalid_argument("no kernel takes a tensor of " + name);
  }

  py::handle is_contiguous_ = name("is_contiguous"), shape_ = name("shape"),
             data_ptr_ = name("data_ptr"), dtype_ = name("dtype");
  py::handle dtype_codes_ = py::dict().release();
};

}  // namespace mmrec

namespace pybind11::detail {

// A contiguous tensor, or None.
template <>
struct type_caster<mmrec::View> {
  PYBIND11_TYPE_CASTER(mmrec::View, const_name("Tensor"));

  bool load(handle source, bool) {
    PYBIND11_CONSTINIT static gil_safe_call_once_and_store<mmrec::TensorReader> reader;
    if (source.is_none()) return true;
    value = reader.call_once_and_store_result([] { return mmrec::TensorReader(); })
                .get_stored()
                .view_of(source);
    return true;
  }
};

// [indptr, indices], and for the CUDA kernels then the plan's pieces and short rows.
template <>
struct type_caster<mmrec::Csr> {
  PYBIND11_TYPE_CASTER(mmrec::Csr, const_name("Csr"));

  bool load(handle source, bool) {
    auto views = source.cast<std::vector<mmrec::View>>();
    views.resize(4);
    value = mmrec::csr(views[0], views[1]);
    value.plan = {views[2].as<mmrec::Piece>(), views[2].rows, views[3].as<mmrec::RowEdges>(),
                  views[3].rows};
    return true;
  }
};

// (threads, device, stream, allocate, own_scratch_below). Scratch memory of fewer bytes than that
// comes from the C++ heap, which spares a call into Python. The caller keeps the tuple alive.
template <>
struct type_caster<mmrec::Context> {
  PYBIND11_TYPE_CASTER(mmrec::Context, const_name("Context"));

  bool load(handle source, bool) {
    const auto [threads, device, stream, allocate, own_scratch_below] =
        source.cast<std::tuple<int, int, uintptr_t, handle, int64_t>>();
    // The copies of the function share the blocks, and the last of them frees them.
    const auto blocks = std::make_shared<std::vector<std::unique_ptr<CacheLine[]>>>();
    value = {threads, device, reinterpret_cast<void*>(stream),
             [blocks, allocate = allocate, limit = own_scratch_below](int64_t bytes) -> uintptr_t {
               if (bytes == 0) return 0;
               if (bytes < limit) {
                 std::unique_ptr<CacheLine[]> block(
                     new CacheLine[mmrec::ceil_div(bytes, sizeof(CacheLine))]);
                 return reinterpret_cast<uintptr_t>(blocks->emplace_back(std::move(block)).get());
               }
               const gil_scoped_acquire gil;
               return allocate(bytes).cast<uintptr_t>();
             }};
    return true;
  }

 private:
  struct alignas(64) CacheLine {
    char bytes[64];
  };
};

}  // namespace pybind11::detail
