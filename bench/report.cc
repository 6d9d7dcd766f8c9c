#include "report.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iostream>
#include <sstream>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace muster::bench {

Figures Parse(const std::string& output) {
  std::istringstream lines(output);
  Figures figures;
  for (std::string name; lines >> name;) lines >> figures[name];
  return figures;
}

double Samples::Median() const {
  std::vector<double> sorted = values_;
  std::sort(sorted.begin(), sorted.end());
  return (sorted.at(sorted.size() / 2) + sorted.at((sorted.size() - 1) / 2)) / 2;
}

double Samples::Max() const { return *std::max_element(values_.begin(), values_.end()); }

double Samples::Min() const { return *std::min_element(values_.begin(), values_.end()); }

std::string Samples::RatioTo(const Samples& other) const {
  Samples ratios;
  for (std::size_t i = 0; i < values_.size(); ++i) ratios.Add(values_[i] / other.values_.at(i));
  return absl::StrFormat("%s (%s to %s)", Number(Median() / other.Median()), Number(ratios.Min()),
                         Number(ratios.Max()));
}

std::string Samples::ToString() const {
  const double least = Min();
  if (Number(least) == Number(Max())) return Number(least);
  return absl::StrFormat("%s (%s to %s)", Number(Median()), Number(least), Number(Max()));
}

void Series::Add(const Figures& run) {
  for (const auto& [name, value] : run) figures[name].Add(value);
}

std::vector<Series> TakeTurns(std::size_t count, int turns,
                              const std::function<Figures(std::size_t)>& run) {
  std::vector<Series> series(count);
  for (int turn = 0; turn < turns; ++turn) {
    for (std::size_t place = 0; place < count; ++place) {
      const std::size_t candidate = turn % 2 == 0 ? place : count - 1 - place;
      series[candidate].Add(run(candidate));
    }
  }
  return series;
}

std::string Number(double value) {
  if (value >= 100 || value == std::floor(value)) return absl::StrFormat("%.0f", value);
  return absl::StrFormat("%.*f", value >= 10 ? 1 : value >= 0.1 ? 2 : 3, value);
}

void PrintRow(const std::vector<std::string>& cells, bool header) {
  std::cout << (header ? "\n| " : "| ") << absl::StrJoin(cells, " | ") << " |\n";
  if (header) {
    for (std::size_t i = 0; i < cells.size(); ++i) std::cout << "|---";
    std::cout << "|\n";
  }
  std::cout.flush();
}

RatioTable::RatioTable(std::string title) : title_(std::move(title)) {
  PrintRow({"Work", "muster", "Baseline", "Ratio"}, /*header=*/true);
}

void RatioTable::Add(const std::string& work, const Samples& ours, const std::string& baseline_name,
                     const Samples& baseline) {
  PrintRow(
      {work, ours.ToString(), baseline_name + ": " + baseline.ToString(), ours.RatioTo(baseline)});
  bars_.push_back({work + ", against " + baseline_name, ours.Median() / baseline.Median()});
}

void RatioTable::WriteSvg(const std::string& path) const {
  constexpr int kLeft = 440, kWidth = 300, kRow = 24, kTop = 40;
  double widest = 0;
  for (const Bar& bar : bars_) widest = std::max(widest, bar.ratio);
  std::ofstream svg(path);
  svg << absl::StreamFormat(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="940" height="%d" font-family="sans-serif" )"
      R"(font-size="12"><rect width="100%%" height="100%%" fill="white"/>)"
      R"(<text x="10" y="22" font-weight="bold">%s</text>)",
      kTop + kRow * bars_.size() + 10, title_);
  int y = kTop;
  for (const Bar& bar : bars_) {
    svg << absl::StreamFormat(
        "\n"
        R"(<text x="%d" y="%d" text-anchor="end">%s</text>)"
        R"(<rect x="%d" y="%d" width="%.1f" height="14" fill="#4c78a8"/>)"
        R"(<text x="%d" y="%d">%s</text>)",
        kLeft - 8, y + 11, bar.label, kLeft, y, kWidth * bar.ratio / widest, kLeft + kWidth + 12,
        y + 11, Number(bar.ratio));
    y += kRow;
  }
  svg << "\n</svg>\n";
}

}  // namespace muster::bench
