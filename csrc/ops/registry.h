// The ops of this library. Their schemas and gradients are in python/rcnn_ops/ops.
#pragma once

#include <torch/csrc/stable/library.h>

#include <string>

namespace rcnn {

// Ops take a `str` as its handle, and call this first. A std::string parameter would leak on every
// call when built with the headers of torch 2.11.
inline std::string take_string(StringHandle handle) {
  const char* data = nullptr;
  size_t length = 0;
  TORCH_ERROR_CODE_CHECK(torch_string_c_str(handle, &data));
  TORCH_ERROR_CODE_CHECK(torch_string_length(handle, &length));
  std::string text(data, length);
  TORCH_ERROR_CODE_CHECK(torch_delete_string(handle));
  return text;
}

struct Registration {
  Registration(const char* name, void (*boxed)(StableIValue*, uint64_t, uint64_t));
};

}  // namespace rcnn

// Makes the function `name` the kernel of torch.ops.rcnn_ops.<name>.
#define RCNN_REGISTER(name) const Registration name##_registration(#name, TORCH_BOX(&name))
