// What the fused stages share: each fills a list of candidates, runs NMS on it, and gathers the
// survivors into padded outputs.
#pragma once

#include "geometry/box_coding.h"
#include "geometry/functions.h"
#include "kernels/device.h"
#include "kernels/dtype.h"

namespace rcnn {

template <class T>
RCNN_INLINE T sigmoid(T logit) {
  return 1 / (1 + exponential(-logit));
}

// Infinite at 0 and 1, and beyond them.
inline double logit_of(double probability) {
  probability = clamp_index(probability, 0.0, 1.0);
  return std::log(probability) - std::log1p(-probability);
}

// NMS's input, [batch, count] entries, and how a box gets onto it.
struct CandidateList {
  DType dtype;  // of all that is floating here: float32 or float64
  int64_t batch, count;
  void* boxes;
  void* scores;
  int64_t* groups;
  uint32_t* sources;  // the stage's own number for each candidate
  uint8_t* eligible;

  BoxCoding coding;
  const void* image_sizes;  // [batch, 2]
  Real min_size;

  template <class T>
  RCNN_INLINE void add(int64_t image, int64_t slot, const Deltas<T>& deltas, const Box<T>& origin,
                       T score, int64_t group, int64_t source) const {
    add_decoded(image, slot, coding.decode(deltas, origin), score, group, source);
  }

  template <class T>
  RCNN_INLINE void add_decoded(int64_t image, int64_t slot, const Box<T>& decoded, T score,
                               int64_t group, int64_t source) const {
    const Box<T> box = clip(decoded, static_cast<const ImageSize<T>*>(image_sizes)[image]);
    const int64_t at = image * count + slot;
    static_cast<Box<T>*>(boxes)[at] = box;
    static_cast<T*>(scores)[at] = score;
    groups[at] = group;
    sources[at] = uint32_t(source);
    eligible[at] = has_sides_of(box, T(min_size));
  }

  RCNN_INLINE void skip(int64_t image, int64_t slot) const { eligible[image * count + slot] = 0; }
};

// Sources are padded with -1, and groups with 0.
enum class Reported { kSources, kGroups };

struct GatherParams {
  CandidateList list;
  int64_t max_output;
  int64_t* kept;  // [batch, max_output]: slots go in, padded with -1, and `reported` comes out
  Reported reported;
  bool scores_are_logits;
  void* boxes;   // [batch, max_output, 4], padded with 0
  void* scores;  // [batch, max_output], padded with 0

  template <class T>
  RCNN_INLINE void gather(int64_t at) const {
    Box<T> box{};
    T score = 0;
    if (kept[at] >= 0) {
      const int64_t from = at / max_output * list.count + kept[at];
      box = static_cast<const Box<T>*>(list.boxes)[from];
      score = static_cast<const T*>(list.scores)[from];
      kept[at] = reported == Reported::kGroups ? list.groups[from] : list.sources[from];
      if (scores_are_logits) score = sigmoid(score);
    } else if (reported == Reported::kGroups) {
      kept[at] = 0;
    }
    static_cast<Box<T>*>(boxes)[at] = box;
    static_cast<T*>(scores)[at] = score;
  }
};

void gather_detections(const GatherParams& params, Device& device);

// Copies a few `words` of 4 bytes from the host. Unlike a GPU's own copy, this does not wait for
// the device, and a graph can capture it.
void send_words(void* to, const void* from, int64_t words, Device& device);

}  // namespace rcnn
