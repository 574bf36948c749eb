// Prints how many vectors of boxes or of bounds the CPU's NMS tests for each box that it is given.
// Reads the threshold and then float32 boxes, best first, from standard input. With an argument,
// it prints how many nodes the tree alone visits.
#include <cstdio>
#include <vector>

#include "cpu/rotated_lanes.h"

namespace rcnn {

int64_t visits = 0;

// The tree calls this once for every node that it visits.
template <class Mask>
uint32_t counted_lanes_where(Mask mask) {
  ++visits;
  return lanes_where(mask);
}

int64_t tests = 0;

template <class V>
uint32_t counted_lanes_greater(V a, V b) {
  ++tests;
  return lanes_greater(a, b);
}

int thread_count() { return 1; }
void run_on_threads(int, void (*work)(void*, int), void* context) { work(context, 0); }

}  // namespace rcnn

#define lanes_where counted_lanes_where
#define lanes_greater counted_lanes_greater
#include "cpu/suppress.h"

int main(int argument_count, char**) {
  using Box = rcnn::Box<float>;
  float threshold;
  if (fread(&threshold, sizeof threshold, 1, stdin) != 1) return 1;
  std::vector<Box> boxes;
  for (Box box; fread(&box, sizeof box, 1, stdin) == 1;) boxes.push_back(box);
  if (argument_count == 1) {
    std::vector<uint32_t> kept(boxes.size());
    rcnn::suppress(boxes.data(), boxes.size(), threshold, boxes.size(), kept.data());
    printf("%f\n", double(rcnn::visits + rcnn::tests) / boxes.size());
    return 0;
  }
  rcnn::BoxTree<Box> tree(boxes.data(), boxes.size(), threshold);
  for (size_t i = 0; i < boxes.size(); ++i) {
    if (!tree.is_suppressed(i) && !tree.is_known_lonely(i)) tree.suppress_with(sized(boxes[i]));
  }
  printf("%f\n", double(rcnn::visits) / boxes.size());
}
