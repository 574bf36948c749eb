// Argument checks. A message names the argument, what it was and what was expected.
#pragma once

#include <sstream>
#include <stdexcept>

#include "ops/tensor.h"

// Bad tensors reach Python as RuntimeError, as from torch's own ops; bad options as ValueError.
// Newer torch drops that type, and python/rcnn_ops/ops/_kernel_errors.py restores it by the words.
#define RCNN_CHECK(condition, ...) \
  if (!(condition)) ::rcnn::fail<std::runtime_error>(__VA_ARGS__)
#define RCNN_CHECK_OPTION(condition, ...) \
  if (!(condition)) ::rcnn::fail<std::invalid_argument>("Bad option: ", __VA_ARGS__)

namespace rcnn {

template <class T>
void describe(std::ostream& out, const T& value) {
  out << value;
}
void describe(std::ostream& out, Sizes sizes);
void describe(std::ostream& out, ScalarType type);

template <class Error, class... Parts>
[[noreturn]] __attribute__((noinline, cold)) void fail(const Parts&... parts) {
  std::ostringstream message;
  (describe(message, parts), ...);
  throw Error(message.str());
}

enum class Numbers { kFloating, kReal, kIntegral, kRealOrBool };

// A size that `shape` leaves free.
constexpr int64_t kAny = -1;

// Checks the tensors of one call, which share the device of the first.
class Arguments {
 public:
  Arguments(const char* name, const Tensor& first)
      : first_name_(name), first_(first), on_cpu_(first.defined() && first.is_cpu()) {}

  void check(const char* name, const Tensor& tensor, Numbers numbers) const;
  void check(const char* name, const Tensor& tensor, Numbers numbers, Sizes shape) const;

  // [..., 4] with at least `least_dimensions`.
  void check_boxes(const char* name, const Tensor& boxes, int least_dimensions) const;

 private:
  const char* first_name_;
  const Tensor& first_;
  const bool on_cpu_;
};

void check_level_count(const char* name, size_t levels);
void check_same_dtype(const char* name, const Tensor& level, const Tensor& first_level);
void check_not_nan(const char* name, double value);
void check_at_least(const char* name, double value, double least);

}  // namespace rcnn
