// A bounding-volume tree with one child per SIMD lane. It finds the boxes that a given box
// suppresses without visiting those that are far away or of a very different size.
#pragma once

#include <vector>

#include "cpu/sort.h"
#include "geometry/ranking.h"

namespace rcnn {

template <class T>
class BoxTree {
 public:
  // `threshold` is not negative, so boxes that do not meet never suppress each other.
  BoxTree(const Box<T>* boxes, int64_t count, T threshold)
      : threshold_(threshold), slots_(count), leaves_(ceil_div(count, L)), hits_(leaves_.size()) {
    const Sorter<uint32_t> order = spatial_order(boxes, count);
    std::vector<Node> nodes(ceil_div(leaves_.size(), L), empty_node());
    for (size_t leaf = 0; leaf < leaves_.size(); ++leaf) {
      Summary summary;
      for (int64_t slot = leaf * L; slot < smaller<int64_t>(count, (leaf + 1) * L); ++slot) {
        const Box<T>& box = boxes[order[slot].index];
        slots_[order[slot].index] = uint32_t(slot);
        set_lane(leaves_[leaf].box, slot % L, box);
        if (box.width() > 0 && box.area() > 0) summary.add(box, box.area(), box.area());
      }
      leaves_[leaf].area = leaves_[leaf].box.area();
      summary.write(nodes[leaf / L], leaf % L);
    }
    for (levels_.push_back(std::move(nodes)); levels_.back().size() > 1;) {
      levels_.push_back(parents_of(levels_.back()));
    }
  }

  void suppress_with(const SizedBox<T>& box) {
    if (box.area > 0) visit(broadcast(box), int(levels_.size()) - 1, 0);
  }

  bool is_suppressed(int64_t index) const {
    return hits_[slots_[index] / L] >> slots_[index] % L & 1;
  }

 private:
  using V = Vec<T>;
  static constexpr int L = kLanes<V>;

  // Lane i describes everything under child i.
  struct Node {
    Box<V> bounds;
    V least_area, most_area;
  };

  struct Summary {
    Box<T> bounds = {kLargest<T>, kLargest<T>, -kLargest<T>, -kLargest<T>};
    T least_area = kLargest<T>, most_area = 0;

    void add(const Box<T>& box, T least, T most) {
      bounds = enclosure(bounds, box);
      least_area = smaller(least_area, least);
      most_area = larger(most_area, most);
    }
    void write(Node& node, int lane) const {
      set_lane(node.bounds, lane, bounds);
      node.least_area[lane] = least_area;
      node.most_area[lane] = most_area;
    }
  };

  static Node empty_node() {
    Node node{};
    for (int lane = 0; lane < L; ++lane) Summary().write(node, lane);
    return node;
  }

  static std::vector<Node> parents_of(const std::vector<Node>& children) {
    std::vector<Node> parents(ceil_div(children.size(), L), empty_node());
    for (size_t i = 0; i < children.size(); ++i) {
      const Node& child = children[i];
      Summary summary;
      for (int lane = 0; lane < L; ++lane) {
        summary.add(box_in_lane(child.bounds, lane), child.least_area[lane], child.most_area[lane]);
      }
      summary.write(parents[i / L], i % L);
    }
    return parents;
  }

  // Puts a zero between every two bits of a 12-bit number.
  static uint32_t spread_bits(uint32_t bits) {
    bits = (bits | bits << 8) & 0x00ff00ffu;
    bits = (bits | bits << 4) & 0x0f0f0f0fu;
    bits = (bits | bits << 2) & 0x33333333u;
    return (bits | bits << 1) & 0x55555555u;
  }

  // By size class, then along a Z curve. The curve runs over the ranks of the centres, not their
  // values, so that a stray far-off box cannot squeeze the others into one cell.
  static Sorter<uint32_t> spatial_order(const Box<T>* boxes, int64_t count) {
    Buffer<uint32_t> keys(count);
    for (int64_t i = 0; i < count; ++i) {
      keys[i] = bit_cast<uint32_t>(float(boxes[i].area())) >> 25 << 24;  // sides within 4x
    }
    const int coarsening = larger(0, 64 - __builtin_clzll(count) - 8 - (count > 1 << 16) * 4);
    for (int axis = 0; axis < 2; ++axis) {
      Sorter<uint32_t> centres(count);
      for (int64_t i = 0; i < count; ++i) {
        const Box<T>& box = boxes[i];
        centres.add(rank_key(float(axis ? box.y1 + box.y2 : box.x1 + box.x2)), i);
      }
      centres.sort();
      for (int64_t rank = 0; rank < count; ++rank) {
        keys[centres[rank].index] |= spread_bits(uint32_t(rank >> coarsening)) << axis;
      }
    }
    Sorter<uint32_t> order(count);
    for (int64_t i = 0; i < count; ++i) order.add(keys[i], i);
    order.sort();
    return order;
  }

  void visit(const SizedBox<V>& box, int level, int64_t index) {
    const Node& node = levels_[level][index];
    // No IoU under a child exceeds most_common / least_union; the margin covers rounding.
    const V most_common = smaller(intersection(box.box, node.bounds), node.most_area);
    const V least_union = larger(box.area, node.least_area);
    const uint32_t children = lanes_greater(most_common, V{}) &
                              ~lanes_greater(least_union * (threshold_ * T(0.999)), most_common);
    if (level > 0) {
      for_each_bit(children, [&](int lane) { visit(box, level - 1, index * L + lane); });
    } else {
      for_each_bit(children, [&](int lane) {
        const int64_t leaf = index * L + lane;
        hits_[leaf] |= lanes_greater(iou(box, leaves_[leaf]), splat<V>(threshold_));
      });
    }
  }

  const T threshold_;
  Buffer<uint32_t> slots_;  // where each box is among the leaves' lanes
  std::vector<SizedBox<V>> leaves_;
  std::vector<uint32_t> hits_;             // per leaf, the suppressed lanes
  std::vector<std::vector<Node>> levels_;  // from the leaves' parents up to the root
};

}  // namespace rcnn
