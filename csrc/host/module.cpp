// rcnn_ops._host: what Python needs from C++ outside torch's dispatcher.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <string>
#include <vector>

#include "build_info.h"
#include "host/selective_search.h"

namespace {

namespace py = pybind11;

// Best first. The features match the flags in CMakeLists.txt.
std::vector<std::string> instruction_sets() {
  std::vector<std::string> usable = {"baseline"};
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2")) return usable;  // every processor with it has F16C too
  usable.insert(usable.begin(), "avx2");
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    usable.insert(usable.begin(), "avx512");
  }
#endif
  return usable;
}

py::array_t<float> selective_search(const py::array_t<uint8_t, 0>& rgb, bool quality, int threads) {
  if (rgb.ndim() != 3 || rgb.shape(2) != 3 || rgb.size() == 0)
    throw py::value_error("expected [H, W, 3] pixels");
  const rcnn::search::PhotoView photo = {rgb.data(),     rgb.shape(0),   rgb.shape(1),
                                         rgb.strides(0), rgb.strides(1), rgb.strides(2)};
  std::vector<rcnn::Box<float>> boxes;
  {
    const py::gil_scoped_release released;
    boxes = rcnn::search::selective_search(photo, quality, threads);
  }
  return py::array_t<float>({boxes.size(), size_t{4}},
                            reinterpret_cast<const float*>(boxes.data()));
}

}  // namespace

PYBIND11_MODULE(_host, module) {
  module.def("instruction_sets", instruction_sets, "The instruction sets of this CPU, best first.");
  module.def("selective_search", selective_search, "Ranked boxes; see rcnn_ops.selective_search.");
  module.attr("compiler") = kCompiler;
  module.attr("cuda_version") = kCudaVersion;
  module.attr("cuda_architectures") = kCudaArchitectures;
  module.attr("cuda_problem") = kCudaProblem;
}
