#include "kernels/postprocess_one_stage.h"

#include "cpu/select.h"
#include "cpu/threads.h"

namespace rcnn {
namespace {

// A logit below which the sigmoid is surely below `probability`. The margin covers rounding.
template <class T>
T logit_below(T probability) {
  if (!(probability > T(1e-30))) return -T(INFINITY);
  return T(logit_of(0.9999 * smaller(probability, T(1))));
}

// The indices of the entries whose merit is not below `cut`.
template <Scoring Kind, class S, class T = Compute<S>>
std::vector<uint32_t> find_not_below(const OneStageParams::Entries<S> entries, int64_t count,
                                     T cut) {
  std::vector<uint32_t> found;
  const auto test = [&](int64_t i) {
    if (!(entries.template merit<Kind>(i) < cut)) found.push_back(uint32_t(i));
  };
  if (Kind == Scoring::kLogits) {
    for_each_not_below(entries.scores, count, cut,
                       [&](int64_t i) { found.push_back(uint32_t(i)); });
  } else if (Kind == Scoring::kProbabilities) {
    for (int64_t i = 0; i < count; ++i) test(i);
  } else {
    // Few anchors have a class that could reach the cut at any centerness. Each of those then
    // raises the bar by its own.
    const T least_logit = logit_below(cut);
    int64_t anchor_end = 0;
    T anchors_least_logit = 0;
    for_each_not_below(entries.scores, count, least_logit, [&](int64_t i) {
      if (i >= anchor_end) {
        const int64_t anchor = i / entries.classes;
        anchor_end = (anchor + 1) * entries.classes;
        anchors_least_logit = logit_below(cut / sigmoid(convert<T>(entries.centerness[anchor])));
      }
      if (!(convert<T>(entries.scores[i]) < anchors_least_logit)) test(i);
    });
  }
  return found;
}

template <class S, Scoring Kind, class T = Compute<S>>
void select_in_level(const OneStageParams& p, int64_t contest, int level) {
  const auto entries = p.locate<S>(contest, level);
  const int64_t count = p.entries(level), slots = p.levels[level].slots;
  if (slots == 0) return;
  const auto ranked = rank_best(
      count, slots, T(p.least_merit), [&](uint32_t i) { return entries.template merit<Kind>(i); },
      [&](T cut) { return find_not_below<Kind, S>(entries, count, cut); });
  for (int64_t rank = 0; rank < slots; ++rank)
    p.enter<S, Kind>(contest, level, rank, rank < ranked.size() ? int64_t{ranked[rank].index} : -1);
}

}  // namespace

void select_one_stage(const OneStageParams& p, Device&) {
  const int64_t contests = p.list.batch * p.contests_per_image;
  double cost = 20.0 * p.list.batch * p.list.count;
  for (int level = 0; level < p.level_count; ++level) cost += 0.5 * contests * p.entries(level);
  with_scoring(p, [&](auto type, auto kind) {
    parallel_tasks(contests * p.level_count, cost, [&](int64_t task) {
      select_in_level<decltype(type), decltype(kind)::value>(p, task % contests,
                                                             int(task / contests));
    });
  });
}

}  // namespace rcnn
