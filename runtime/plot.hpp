// Line charts as SVG, which needs no script to be drawn.
#pragma once

#include <string>
#include <vector>

namespace rondo {

/// Text that stays text inside HTML or SVG.
std::string escaped(std::string_view text);

struct Series {
  struct Point {
    double x, y;
    double error = 0;  ///< drawn as a bar that far up and down
  };

  std::string name;
  std::vector<Point> points;  ///< those that are not finite are left out
  bool dashed = false;        ///< and in the colour of the series before it
};

struct Plot {
  std::string title, x_label, y_label;
  std::vector<Series> series;
  bool whole_x = false;

  /// Empty if there is no point to draw.
  [[nodiscard]] std::string svg() const;
};

}  // namespace rondo
