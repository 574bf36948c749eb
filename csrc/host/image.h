// The images that selective search works on.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace rcnn::search {

// RGB bytes with any strides.
struct PhotoView {
  const uint8_t* data;
  int64_t height, width, row_stride, column_stride, channel_stride;
};

// Three planes of values from 0 to 255.
struct Image {
  int height, width;
  std::array<std::vector<float>, 3> planes;

  Image(int height, int width) : height(height), width(width) {
    for (auto& plane : planes) plane.resize(pixels());
  }
  int pixels() const { return height * width; }
};

enum class ColourSpace { kHsv, kLab, kNormalisedRgI, kHue, kIntensity };

// Averages the photo down to at most `most_pixels`, if it has more.
Image shrink(const PhotoView& photo, int most_pixels);

Image convert(const Image& rgb, ColourSpace space);

// A Gaussian with a deviation of 0.8 px.
Image blur(const Image& image);

}  // namespace rcnn::search
