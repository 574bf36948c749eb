// A bounding-volume tree with one child per SIMD lane. It finds the boxes that a given box
// suppresses without visiting those that are far away or of a very different size.
#pragma once

#include <vector>

#include "cpu/sort.h"
#include "cpu/threads.h"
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
    if (count > kFitInCache) find_lonely_boxes();
  }

  void suppress_with(const SizedBox<T>& box) {
    search(box, [&](int64_t leaf, uint32_t lanes) {
      hits_[leaf] |= lanes;
      return false;
    });
  }

  // True only of a box that suppresses no other in the tree.
  bool is_known_lonely(int64_t index) const {
    return !lonely_.empty() && lonely_[slots_[index] / L] >> slots_[index] % L & 1;
  }

  bool is_suppressed(int64_t index) const {
    return hits_[slots_[index] / L] >> slots_[index] % L & 1;
  }

 private:
  using V = Vec<T>;
  static constexpr int L = kLanes<V>, kFitInCache = 1 << 13;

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
    const int curve_bits = count > 1 << 16 ? 12 : 8;
    for (int64_t i = 0; i < count; ++i) {
      keys[i] =
          bit_cast<uint32_t>(float(boxes[i].area())) >> 25 << 2 * curve_bits;  // sides within 4x
    }
    const int coarsening = larger(0, 64 - __builtin_clzll(count) - curve_bits);
    for (int axis = 0; axis < 2; ++axis) {
      Sorter<uint32_t> centres(count);
      for (int64_t i = 0; i < count; ++i) {
        const Box<T>& box = boxes[i];
        centres.add(rank_key(float(axis ? box.y1 + box.y2 : box.x1 + box.x2)), i);
      }
      centres.sort_roughly();
      for (int64_t rank = 0; rank < count; ++rank) {
        keys[centres[rank].index] |= spread_bits(uint32_t(rank >> coarsening)) << axis;
      }
    }
    Sorter<uint32_t> order(count);
    for (int64_t i = 0; i < count; ++i) order.add(keys[i], i);
    order.sort();
    return order;
  }

  // Searches in the order of the scores jump all over the tree. In the tree's own order they stay
  // in cache and share out among threads, which pays if they spare most boxes a search later.
  void find_lonely_boxes() {
    constexpr int kSamples = 128;
    const int64_t leaves = leaves_.size();
    int lonely = 0;
    for (int i = 0; i < kSamples; ++i) lonely += is_lonely(leaves * i / kSamples, i % L);
    if (3 * lonely < 2 * kSamples) return;
    lonely_.resize(leaves);
    parallel_pieces(leaves, 64, 100.0 * L * leaves, [&](int64_t begin, int64_t end) {
      for (int64_t leaf = begin; leaf < end; ++leaf) {
        for (int lane = 0; lane < L; ++lane) lonely_[leaf] |= is_lonely(leaf, lane) << lane;
      }
    });
  }

  bool is_lonely(int64_t own_leaf, int lane) const {
    return !search(
        sized(box_in_lane(leaves_[own_leaf].box, lane)),
        [&](int64_t leaf, uint32_t lanes) { return (lanes & ~((leaf == own_leaf) << lane)) != 0; });
  }

  // Calls `found(leaf, the lanes that `box` suppresses)` until that returns true, and tells if it
  // did.
  template <class Found>
  bool search(const SizedBox<T>& box, Found found) const {
    return box.area > 0 && search_under(broadcast(box), int(levels_.size()) - 1, 0, found);
  }

  template <class Found>
  bool search_under(const SizedBox<V>& box, int level, int64_t index, Found& found) const {
    const Node& node = levels_[level][index];
    // No IoU under a child exceeds most_common / least_union; the margin covers rounding.
    const V most_common = smaller(intersection(box.box, node.bounds), node.most_area);
    const V least_union = larger(box.area, node.least_area);
    uint32_t children = lanes_greater(most_common, V{}) &
                        ~lanes_greater(least_union * (threshold_ * T(0.999)), most_common);
    for (; children; children &= children - 1) {
      const int64_t child = index * L + __builtin_ctz(children);
      if (level > 0 ? search_under(box, level - 1, child, found)
                    : found(child, lanes_greater(iou(box, leaves_[child]), splat<V>(threshold_)))) {
        return true;
      }
    }
    return false;
  }

  const T threshold_;
  Buffer<uint32_t> slots_;  // where each box is among the leaves' lanes
  std::vector<SizedBox<V>> leaves_;
  std::vector<uint32_t> hits_, lonely_;    // per leaf, a bit for each lane
  std::vector<std::vector<Node>> levels_;  // from the leaves' parents up to the root
};

}  // namespace rcnn
