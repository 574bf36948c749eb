#include "ops/registry.h"

#include <string>
#include <utility>
#include <vector>

#include "kernels/device.h"

namespace rcnn {
namespace {

using torch::stable::detail::StableLibrary;

auto& kernels() {
  static std::vector<std::pair<std::string, void (*)(StableIValue*, uint64_t, uint64_t)>> all;
  return all;
}

// Never destroyed at exit, when torch's dispatcher may be gone.
StableLibrary* attached = nullptr;

}  // namespace

Registration::Registration(const char* name, void (*boxed)(StableIValue*, uint64_t, uint64_t)) {
  kernels().emplace_back(name, boxed);
}

// Loading a library registers nothing, so that the tests can swap one for another.
extern "C" __attribute__((visibility("default"))) void rcnn_ops_attach() {
  attached =
      new StableLibrary(StableLibrary::Kind::IMPL, "rcnn_ops", kDispatchKey, __FILE__, __LINE__);
  for (const auto& [name, boxed] : kernels()) {
    attached->impl(name.c_str(), boxed);
    attached->impl(("_" + name).c_str(), boxed);  // the twin without autograd
  }
}

extern "C" __attribute__((visibility("default"))) void rcnn_ops_detach() {
  delete std::exchange(attached, nullptr);
}

}  // namespace rcnn
