// Prints how many nodes the CPU's NMS tree visits for each box that it is given. Reads the
// threshold and then float32 boxes, best first, from standard input.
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

int thread_count() { return 1; }
void run_on_threads(int, void (*work)(void*), void* context) { work(context); }

}  // namespace rcnn

#define lanes_where counted_lanes_where
#include "cpu/box_tree.h"

int main() {
  using Box = rcnn::Box<float>;
  float threshold;
  if (fread(&threshold, sizeof threshold, 1, stdin) != 1) return 1;
  std::vector<Box> boxes;
  for (Box box; fread(&box, sizeof box, 1, stdin) == 1;) boxes.push_back(box);
  rcnn::BoxTree<Box> tree(boxes.data(), boxes.size(), threshold);
  for (size_t i = 0; i < boxes.size(); ++i) {
    if (!tree.is_suppressed(i) && !tree.is_known_lonely(i)) tree.suppress_with(sized(boxes[i]));
  }
  printf("%f\n", double(rcnn::visits) / boxes.size());
}
