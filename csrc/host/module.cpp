// rcnn_ops._host: what Python needs from C++ outside torch's dispatcher.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <string>
#include <vector>

namespace {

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

}  // namespace

PYBIND11_MODULE(_host, module) {
  module.def("instruction_sets", instruction_sets, "The instruction sets of this CPU, best first.");
  module.attr("compiler") = RCNN_COMPILER;
  module.attr("cuda_version") = RCNN_CUDA_VERSION;
  module.attr("cuda_architectures") = RCNN_CUDA_ARCHITECTURES;
}
