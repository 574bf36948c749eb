// Hierarchical grouping of segments (Uijlings et al. 2013, sections 3.1 and 3.2).
#pragma once

#include "geometry/box.h"
#include "host/segmentation.h"

namespace rcnn::search {

// For each pixel, its bin in each channel's colour histogram, then in each one's texture histogram.
using PixelBins = std::array<std::vector<uint8_t>, 6>;

PixelBins find_bins(const Image& image, const Image& blurred);

// Which similarities are added up.
struct Strategy {
  bool colour, texture, size, fill;
};

class Regions {
 public:
  Regions(const Segments& segments, const PixelBins& bins, int width);

  // Merges the two most similar neighbours until one region is left. Returns every region's box:
  // the segments', and then one per merge.
  std::vector<Box<int>> group(Strategy strategy) const;

 private:
  static constexpr int kColourValues = 80, kValues = kColourValues + 3 * 80;

  struct Region {
    Box<int> box;
    int size;
    std::vector<int> neighbours;
    std::array<float, kValues> histograms;  // colour and texture each sum to 1
  };

  float similarity(const Region& a, const Region& b, Strategy strategy) const;

  std::vector<Region> regions_;
  float pixel_share_;
};

}  // namespace rcnn::search
