// The ops of this library. Their schemas and gradients are in python/rcnn_ops/ops.
#pragma once

#include <torch/csrc/stable/library.h>

namespace rcnn {

struct Registration {
  Registration(const char* name, void (*boxed)(StableIValue*, uint64_t, uint64_t));
};

}  // namespace rcnn

// Makes the function `name` the kernel of torch.ops.rcnn_ops.<name>.
#define RCNN_REGISTER(name) const Registration name##_registration(#name, TORCH_BOX(&name))
