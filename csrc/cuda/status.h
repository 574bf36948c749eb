#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

namespace rcnn {

inline void check_cuda(cudaError_t status) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("rcnn_ops: CUDA error: ") + cudaGetErrorString(status) +
                           " (`rcnn-ops info` shows what this build supports)");
}

}  // namespace rcnn
