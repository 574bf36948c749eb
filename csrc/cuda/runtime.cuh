// The only place that kernels touch CUDA's runtime. The tests' emulator replaces this one header.
#pragma once

#undef NDEBUG  // RCNN_DEVICE_ASSERT stays on in release builds
#include <cuda_runtime.h>

#include <cassert>
#include <type_traits>

#include "cuda/status.h"
#include "kernels/device.h"

// Takes the block size and, optionally, how many blocks a multiprocessor must have registers for.
#define RCNN_KERNEL(...) __global__ void __launch_bounds__(__VA_ARGS__)
#define RCNN_SHARED(name, ...) __shared__ std::remove_cv_t<__VA_ARGS__> name
#define RCNN_DEVICE_ASSERT(condition, message) assert((condition) && message)
#define RCNN_COUNT_BOX_TEST()  // the emulator does, to show how NMS's work grows

namespace rcnn {

template <class... Parameters, class... Arguments>
void launch(Device& device, void (*kernel)(Parameters...), dim3 grid, int threads,
            const Arguments&... arguments) {
  kernel<<<grid, threads, 0, static_cast<cudaStream_t>(device.stream())>>>(arguments...);
  check_cuda(cudaGetLastError());
}

}  // namespace rcnn
