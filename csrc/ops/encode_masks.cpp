// COCO's run-length strings. The device finds where runs end; the host, which the strings are for,
// spells them out.
#include "ops/masks.h"
#include "ops/registry.h"

namespace rcnn::ops {
namespace {

// A signed number, five bits to a character, lowest first. A sixth bit says that more follow.
void append_number(int64_t number, std::string& text) {
  for (bool more = true; more; number >>= 5) {
    more = number < -16 || number > 15;
    text.push_back(char('0' + (number & 31) + 32 * more));
  }
}

// Runs are of zeros and of ones in turn. From the fourth on, each is given as its difference from
// the last run of the same value.
void append_mask(const uint32_t* edges, int64_t edge_count, int64_t pixels, std::string& text) {
  int64_t start = 0, lengths[2] = {};
  for (int64_t run = 0; run <= edge_count; ++run) {
    const int64_t end = run < edge_count ? edges[run] : pixels, length = end - start;
    append_number(run > 2 ? length - lengths[run % 2] : length, text);
    lengths[run % 2] = length;
    start = end;
  }
}

Tensor host_vector(int64_t length, ScalarType type) {
  return allocate_tensor(aoti_torch_device_type_cpu(), -1, length, 1, type);
}

Tensor on_host(const Tensor& vector) {
  if (vector.is_cpu()) return vector;
  Tensor copy = host_vector(vector.numel(), vector.scalar_type());
  return torch::stable::copy_(copy, vector);
}

// Returns the strings as bytes on the host, with a space after each.
Tensor encode_masks(Tensor masks) {
  check_masks(Arguments("masks", masks), "masks", masks);
  Workspace workspace(masks);
  const int64_t count = masks.size(0), pixels = masks.size(1) * masks.size(2);
  Tensor ends = workspace.zeros({count}, ScalarType::Long);
  MaskEdges edges = {};
  if (masks.numel())
    edges = find_edges(as_bytes(workspace, masks), output_data<int64_t>(ends), workspace);
  const Tensor positions =
      on_host(workspace.copy_of(edges.positions, edges.total, ScalarType::Int));
  ends = on_host(ends);

  std::string text;
  text.reserve(2 * edges.total);
  const uint32_t* all_positions = input_data<uint32_t>(positions);
  const int64_t* all_ends = input_data<int64_t>(ends);
  for (int64_t mask = 0, begin = 0; mask < count; begin = all_ends[mask++]) {
    append_mask(all_positions + begin, all_ends[mask] - begin, pixels, text);
    text.push_back(' ');
  }
  const Tensor bytes = host_vector(text.size(), ScalarType::Byte);
  text.copy(output_data<char>(bytes), text.size());
  return bytes;
}

RCNN_REGISTER(encode_masks);

}  // namespace
}  // namespace rcnn::ops
