#include "host/image.h"

#include <algorithm>
#include <cmath>

namespace rcnn::search {
namespace {

using Colour = std::array<float, 3>;

// From 0 to 180, which weighs it against saturation and value as is usual for 8-bit images.
float hue(float r, float g, float b) {
  const float high = std::max({r, g, b}), spread = std::max(high - std::min({r, g, b}), 1e-3f);
  const float sixths = high == r   ? (g - b) / spread
                       : high == g ? 2 + (b - r) / spread
                                   : 4 + (r - g) / spread;
  return 30 * (sixths < 0 ? sixths + 6 : sixths);
}

Colour to_hsv(float r, float g, float b) {
  const float high = std::max({r, g, b});
  return {hue(r, g, b), 255 * (high - std::min({r, g, b})) / std::max(high, 1.f), high};
}

// CIELAB from sRGB, with tables in place of the two power functions.
struct Lab {
  static constexpr int kSteps = 4095;
  float linear[256], root[kSteps + 2];

  Lab() {
    for (int i = 0; i < 256; ++i) {
      const double value = i / 255.0;
      linear[i] = float(kSteps *
                        (value < 0.04045 ? value / 12.92 : std::pow((value + 0.055) / 1.055, 2.4)));
    }
    for (int i = 0; i < kSteps + 2; ++i) {
      const double value = 1.0 * i / kSteps;
      root[i] = float(value < 0.008856 ? 7.787 * value + 16.0 / 116 : std::cbrt(value));
    }
  }

  Colour operator()(float red, float green, float blue) const {
    const float r = linear[int(red + 0.5f)], g = linear[int(green + 0.5f)],
                b = linear[int(blue + 0.5f)];
    const float x = root[int(0.43395f * r + 0.37622f * g + 0.18983f * b + 0.5f)];
    const float y = root[int(0.21267f * r + 0.71516f * g + 0.07217f * b + 0.5f)];
    const float z = root[int(0.01776f * r + 0.10948f * g + 0.87276f * b + 0.5f)];
    return {2.55f * (116 * y - 16), 128 + 500 * (x - y), 128 + 200 * (y - z)};
  }
};

float intensity(float r, float g, float b) { return 0.299f * r + 0.587f * g + 0.114f * b; }

template <class Function>
Image map_colours(const Image& rgb, const Function& function) {
  Image result(rgb.height, rgb.width);
  const auto run = [&, count = rgb.pixels()](const float* __restrict r, const float* __restrict g,
                                             const float* __restrict b, float* __restrict first,
                                             float* __restrict second, float* __restrict third) {
    for (int i = 0; i < count; ++i) {
      const Colour colour = function(r[i], g[i], b[i]);
      first[i] = colour[0], second[i] = colour[1], third[i] = colour[2];
    }
  };
  run(rgb.planes[0].data(), rgb.planes[1].data(), rgb.planes[2].data(), result.planes[0].data(),
      result.planes[1].data(), result.planes[2].data());
  return result;
}

}  // namespace

Image shrink(const PhotoView& photo, int most_pixels) {
  const double scale = std::min(1.0, std::sqrt(1.0 * most_pixels / photo.height / photo.width));
  const int64_t height = std::clamp<int64_t>(photo.height * scale, 1, most_pixels);
  Image image(int(height), int(std::clamp<int64_t>(photo.width * scale, 1, most_pixels / height)));
  std::vector<int64_t> edges(image.width + 1);
  for (int x = 0; x <= image.width; ++x) edges[x] = x * photo.width / image.width;
  for (int y = 0; y < image.height; ++y) {
    const int64_t top = y * photo.height / image.height,
                  bottom = (y + 1) * photo.height / image.height;
    for (int x = 0; x < image.width; ++x) {
      int64_t sums[3] = {};
      for (int64_t row = top; row < bottom; ++row) {
        for (int64_t column = edges[x]; column < edges[x + 1]; ++column) {
          const uint8_t* pixel = photo.data + row * photo.row_stride + column * photo.column_stride;
          for (int c = 0; c < 3; ++c) sums[c] += pixel[c * photo.channel_stride];
        }
      }
      const float share = 1.f / float((bottom - top) * (edges[x + 1] - edges[x]));
      for (int c = 0; c < 3; ++c) image.planes[c][y * image.width + x] = sums[c] * share;
    }
  }
  return image;
}

Image convert(const Image& rgb, ColourSpace space) {
  static const Lab to_lab;
  if (space == ColourSpace::kLab) return map_colours(rgb, to_lab);
  if (space == ColourSpace::kHsv)
    return map_colours(rgb, [](float r, float g, float b) { return to_hsv(r, g, b); });
  return map_colours(rgb, [space](float r, float g, float b) -> Colour {
    const float scale = 255 / std::max(r + g + b, 1.f);
    if (space == ColourSpace::kNormalisedRgI) return {r * scale, g * scale, intensity(r, g, b)};
    const float value = space == ColourSpace::kHue ? hue(r, g, b) : intensity(r, g, b);
    return {value, value, value};
  });
}

Image blur(const Image& image) {
  const auto mix = [](float a, float b, float c, float d, float e) {
    return 0.0219f * (a + e) + 0.2285f * (b + d) + 0.4992f * c;
  };
  const int width = image.width;
  Image result(image.height, width);
  std::vector<float> padded(width + 4);
  for (int c = 0; c < 3; ++c) {
    for (int y = 0; y < image.height; ++y) {
      const float* rows[5];
      for (int i = 0; i < 5; ++i) {
        rows[i] = image.planes[c].data() + std::clamp(y + i - 2, 0, image.height - 1) * width;
      }
      float* __restrict line = padded.data() + 2;
      for (int x = 0; x < width; ++x)
        line[x] = mix(rows[0][x], rows[1][x], rows[2][x], rows[3][x], rows[4][x]);
      line[-2] = line[-1] = line[0];
      line[width] = line[width + 1] = line[width - 1];
      float* __restrict out = result.planes[c].data() + y * width;
      for (int x = 0; x < width; ++x)
        out[x] = mix(line[x - 2], line[x - 1], line[x], line[x + 1], line[x + 2]);
    }
  }
  return result;
}

}  // namespace rcnn::search
