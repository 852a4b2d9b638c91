#include "runtime/plot.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace rondo {
namespace {

constexpr double kLeft = 70, kRight = 540, kTop = 40, kBottom = 290;
constexpr std::size_t kMostPoints = 600, kMostDots = 40;
// Okabe and Ito's colours, which the colour-blind can tell apart too.
constexpr std::array kColours{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"};

class Axis {
 public:
  void cover(double value) {
    low_ = std::min(low_, value);
    high_ = std::max(high_, value);
  }

  /// Widens the range to round ticks.
  void finish(double from, double to, bool whole) {
    const double rough = std::max({(high_ - low_) / 5, std::abs(high_) * 1e-4, 1e-9, whole ? 1.0 : 0.0});
    const double power = std::pow(10, std::floor(std::log10(rough)));
    for (const double factor : {10, 5, 2, 1}) step_ = factor * power >= rough ? factor * power : step_;
    low_ = std::floor(low_ / step_) * step_;
    high_ = std::max(std::ceil(high_ / step_) * step_, low_ + step_);
    from_ = from;
    to_ = to;
  }

  [[nodiscard]] bool empty() const { return low_ > high_; }
  [[nodiscard]] double operator()(double value) const { return std::lerp(from_, to_, (value - low_) / (high_ - low_)); }
  [[nodiscard]] std::vector<double> ticks() const {
    std::vector<double> all;
    for (int i = 0; low_ + i * step_ < high_ + step_ / 2; ++i) all.push_back(low_ + i * step_);
    return all;
  }

 private:
  double low_ = INFINITY, high_ = -INFINITY, step_ = 1, from_ = 0, to_ = 0;
};

/// The finite points, with neighbours averaged where there are more than can be seen.
std::vector<Series::Point> drawable(std::vector<Series::Point> points) {
  std::erase_if(points, [](const Series::Point& p) { return !std::isfinite(p.x + p.y + p.error); });
  if (points.size() <= kMostPoints) return points;
  std::vector<Series::Point> means(kMostPoints, {0, 0});
  for (std::size_t i = 0; i < kMostPoints; ++i) {
    const std::size_t begin = i * points.size() / kMostPoints, end = (i + 1) * points.size() / kMostPoints;
    for (std::size_t j = begin; j < end; ++j) {
      means[i].x += points[j].x / static_cast<double>(end - begin);
      means[i].y += points[j].y / static_cast<double>(end - begin);
    }
  }
  return means;
}

std::string text(double x, double y, const char* anchor, std::string_view content, const char* more = "") {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" {}>{}</text>)", x, y, anchor, more,
                     escaped(content));
}

std::string line(double x1, double y1, double x2, double y2, std::string_view stroke) {
  return fmt::format(R"(<line x1="{:.1f}" y1="{:.1f}" x2="{:.1f}" y2="{:.1f}" {}/>)", x1, y1, x2, y2, stroke);
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    const bool special = std::string_view("<>&\"'").find(c) != std::string_view::npos;
    safe += special ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return safe;
}

std::string Plot::svg() const {
  std::vector<Series> lines;
  Axis x, y;
  for (const Series& s : series) {
    lines.push_back({s.name, drawable(s.points), s.dashed});
    for (const Series::Point& p : lines.back().points) {
      x.cover(p.x);
      y.cover(p.y - p.error);
      y.cover(p.y + p.error);
    }
  }
  if (x.empty()) return "";
  x.finish(kLeft, kRight, whole_x);
  y.finish(kBottom, kTop, false);

  const double height = kBottom + 55 + 18.0 * static_cast<double>(lines.size());
  std::string out = fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 570 {0}" width="570" height="{0}" font-family="sans-serif" font-size="12" role="img">)"
      R"(<title>{1}</title><rect width="100%" height="100%" fill="white"/>)",
      height, escaped(title));
  out += text(kLeft, 22, "start", title, R"(font-size="15" font-weight="bold")") +
         text((kLeft + kRight) / 2, kBottom + 36, "middle", x_label) +
         text(-(kTop + kBottom) / 2, 14, "middle", y_label, R"x(transform="rotate(-90)")x");
  for (const double tick : x.ticks())
    out += line(x(tick), kTop, x(tick), kBottom, R"(stroke="#eee")") +
           text(x(tick), kBottom + 16, "middle", fmt::format("{:.7g}", tick));
  for (const double tick : y.ticks())
    out += line(kLeft, y(tick), kRight, y(tick), R"(stroke="#eee")") +
           text(kLeft - 6, y(tick) + 4, "end", fmt::format("{:.6g}", tick));

  std::size_t colours_used = 0;
  double legend_y = kBottom + 38;
  for (const Series& s : lines) {
    const char* colour = kColours[(s.dashed && colours_used > 0 ? colours_used - 1 : colours_used++) % kColours.size()];
    const std::string solid = fmt::format(R"(stroke="{}" stroke-width="1.6")", colour);
    const std::string stroke = solid + (s.dashed ? R"( stroke-dasharray="5 4")" : "");
    std::string path;
    for (const Series::Point& p : s.points) {
      path += fmt::format("{:.1f},{:.1f} ", x(p.x), y(p.y));
      if (p.error > 0) out += line(x(p.x), y(p.y - p.error), x(p.x), y(p.y + p.error), solid);
      if (s.points.size() <= kMostDots)
        out += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5" fill="{}" {}/>)", x(p.x), y(p.y),
                           s.dashed ? "white" : colour, solid);
    }
    legend_y += 18;
    out += fmt::format(R"(<polyline points="{}" fill="none" {}/>)", path, stroke) +
           line(kLeft, legend_y - 4, kLeft + 24, legend_y - 4, stroke) + text(kLeft + 30, legend_y, "start", s.name) +
           "\n";
  }
  return out + "</svg>\n";
}

}  // namespace rondo
