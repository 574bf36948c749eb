#include "ops/checks.h"

#include <string>

namespace rcnn {
namespace {

bool is_integral(ScalarType type) {
  return type == ScalarType::Long || type == ScalarType::Int || type == ScalarType::Short ||
         type == ScalarType::Char || type == ScalarType::Byte || type == ScalarType::UInt16 ||
         type == ScalarType::UInt32 || type == ScalarType::UInt64;
}

std::string device_name(const Tensor& tensor) {
  if (tensor.is_cuda()) return "cuda:" + std::to_string(tensor.get_device_index());
  return tensor.is_cpu() ? "cpu" : "another device";
}

}  // namespace

void describe(std::ostream& out, Sizes sizes) {
  out << '[';
  for (size_t i = 0; i < sizes.size(); ++i) {
    out << (i ? ", " : "") << (sizes[i] == kAny ? "*" : std::to_string(sizes[i]));
  }
  out << ']';
}

void describe(std::ostream& out, ScalarType type) { out << torch::headeronly::toString(type); }

void Arguments::check(const char* name, const Tensor& tensor, Numbers numbers) const {
  RCNN_CHECK(tensor.defined(), name, " is None, expected a tensor");
  RCNN_CHECK(tensor.is_cpu() ? on_cpu_
                             : !on_cpu_ && tensor.get_device_index() == first_.get_device_index(),
             name, " is on ", device_name(tensor), ", expected ", device_name(first_), " like ",
             first_name_);
  const ScalarType type = tensor.scalar_type();
  const bool accepted = (numbers != Numbers::kIntegral && is_floating(type)) ||
                        (numbers != Numbers::kFloating && is_integral(type)) ||
                        (numbers == Numbers::kRealOrBool && type == ScalarType::Bool);
  RCNN_CHECK(accepted, name, " has dtype ", type, ", expected ",
             numbers == Numbers::kFloating   ? "float16, bfloat16, float32 or float64"
             : numbers == Numbers::kIntegral ? "an integer dtype"
                                             : "a floating or integer dtype");
}

void Arguments::check(const char* name, const Tensor& tensor, Numbers numbers, Sizes shape) const {
  check(name, tensor, numbers);
  const Sizes sizes = tensor.sizes();
  bool matches = sizes.size() == shape.size();
  for (size_t i = 0; matches && i < sizes.size(); ++i) {
    matches = shape[i] == kAny || shape[i] == sizes[i];
  }
  RCNN_CHECK(matches, name, " has shape ", sizes, ", expected ", shape);
}

void Arguments::check_boxes(const char* name, const Tensor& boxes, int least_dimensions) const {
  check(name, boxes, Numbers::kReal);
  const Sizes sizes = boxes.sizes();
  RCNN_CHECK(int(sizes.size()) >= least_dimensions && sizes.back() == 4, name, " has shape ", sizes,
             ", expected ", least_dimensions == 1 ? "[..., 4]" : "[..., N, 4]");
}

void check_level_count(const char* name, size_t levels) {
  RCNN_CHECK(levels >= 1 && levels <= kMaxLevels, name, " has ", levels,
             " levels, expected from 1 to ", kMaxLevels);
}

void check_same_dtype(const char* name, const Tensor& level, const Tensor& first_level) {
  RCNN_CHECK(level.scalar_type() == first_level.scalar_type(), name, " has levels of dtypes ",
             first_level.scalar_type(), " and ", level.scalar_type(), ", expected one dtype");
}

void check_not_nan(const char* name, double value) {
  RCNN_CHECK_OPTION(value == value, name, " is NaN, expected a number");
}

void check_at_least(const char* name, double value, double least) {
  RCNN_CHECK_OPTION(value >= least && is_finite(value), name, " is ", value,
                    ", expected a finite number of at least ", least);
}

}  // namespace rcnn
