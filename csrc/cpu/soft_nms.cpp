#include "kernels/soft_nms.h"

#include "cpu/box_lanes.h"
#include "cpu/sort.h"
#include "cpu/threads.h"

namespace rcnn {
namespace {

// The boxes of one group that are still waiting, in index order. A score of 0 marks a free lane.
template <class T>
class Waiting {
 public:
  Waiting(const SoftNmsParams& params, const Keyed<uint64_t>* members, int64_t count)
      : p_(params), vectors_(ceil_div(count, L)), indices_(count) {
    for (int64_t i = 0; i < count; ++i) {
      put(i, members[i].index, static_cast<const T*>(p_.scores)[members[i].index]);
    }
  }

  // Writes the score that each kept box has when its turn comes.
  void run(T* final_scores) {
    int64_t left = indices_.size();
    for (SizedBox<T> last{};;) {
      const int64_t best = decay_and_find_best(broadcast(last), left);
      if (best < 0) return;
      final_scores[indices_[best]] = vectors_[best / L].scores[best % L];
      vectors_[best / L].scores[best % L] = 0;
      last = sized(static_cast<const Box<T>*>(p_.boxes)[indices_[best]]);
      if (--left + L < int64_t(indices_.size()) * 3 / 4) compact();
    }
  }

 private:
  using V = Vec<T>;
  static constexpr int L = kLanes<V>;

  struct Lanes {
    SizedBox<V> boxes;
    V scores;
  };

  void put(int64_t slot, uint32_t index, T score) {
    const Box<T>& box = static_cast<const Box<T>*>(p_.boxes)[index];
    Lanes& lanes = vectors_[slot / L];
    set_lane(lanes.boxes.box, slot % L, box);
    lanes.boxes.area[slot % L] = box.area();
    lanes.scores[slot % L] = score;
    indices_[slot] = index;
  }

  int64_t decay_and_find_best(const SizedBox<V>& chosen, int64_t& left) {
    const V unaffected = splat<V>(p_.gaussian ? 0 : T(p_.iou_threshold));
    T best_score = 0;
    int64_t best = -1;
    for (size_t v = 0; v < vectors_.size(); ++v) {
      V& scores = vectors_[v].scores;
      const V overlap = iou(chosen, vectors_[v].boxes);
      for_each_bit(lanes_greater(overlap, unaffected) & lanes_greater(scores, V{}), [&](int lane) {
        const T decayed = scores[lane] * p_.decay<T>(overlap[lane]);
        const bool stays = decayed > T(p_.score_threshold);
        scores[lane] = stays ? decayed : 0;
        left -= !stays;
      });
      for_each_bit(lanes_greater(scores, splat<V>(best_score)), [&](int lane) {
        if (scores[lane] > best_score) best = v * L + lane;
        best_score = larger<T>(scores[lane], best_score);
      });
    }
    return best;
  }

  void compact() {
    int64_t count = 0;
    for (size_t slot = 0; slot < indices_.size(); ++slot) {
      const T score = vectors_[slot / L].scores[slot % L];
      vectors_[slot / L].scores[slot % L] = 0;
      if (score > 0) put(count++, indices_[slot], score);
    }
    indices_.resize(count);
    vectors_.resize(ceil_div(count, L));
  }

  const SoftNmsParams p_;
  std::vector<Lanes> vectors_;
  std::vector<uint32_t> indices_;
};

template <class T>
void run_groups(const SoftNmsParams& p) {
  Sorter<uint64_t> members(p.count);
  for (int64_t i = 0; i < p.count; ++i) {
    members.add(p.groups ? p.groups[i] : 0, i,
                static_cast<const T*>(p.scores)[i] > T(p.score_threshold));
  }
  members.sort();
  const std::vector<int64_t> starts = run_starts(members);
  std::vector<T> final_scores(p.count);
  parallel_tasks(starts.size() - 1, 300.0 * members.size(), [&](int64_t group) {
    Waiting<T>(p, members.data() + starts[group], starts[group + 1] - starts[group])
        .run(final_scores.data());
  });

  // Scores only fall, so their order is the order in which the boxes were chosen.
  Sorter<Bits<T>> ranked(p.count);
  for (int64_t i = 0; i < p.count; ++i)
    ranked.add(rank_key(final_scores[i]), i, final_scores[i] > 0);
  ranked.sort();
  for (int64_t rank = 0; rank < ranked.size(); ++rank) {
    p.kept[rank] = ranked[rank].index;
    static_cast<T*>(p.kept_scores)[rank] = final_scores[ranked[rank].index];
  }
  *p.kept_count = ranked.size();
}

}  // namespace

void soft_nms(const SoftNmsParams& p, Device&) {
  with_compute_type(p.dtype, [&](auto type) { run_groups<decltype(type)>(p); });
}

}  // namespace rcnn
