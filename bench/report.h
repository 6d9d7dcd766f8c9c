// Figures from candidates that take turns, as Markdown tables and SVG bars.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace muster::bench {

// One run's figures, by name.
using Figures = std::map<std::string, double>;

// From lines of "name value".
Figures Parse(const std::string& output);

// The same figure from several runs.
class Samples {
 public:
  void Add(double value) { values_.push_back(value); }
  double Median() const;
  double Max() const;
  double Min() const;
  std::string ToString() const;  // "median (min to max)"
  // The ratio of the medians, with the range of the ratios turn by turn.
  std::string RatioTo(const Samples& other) const;

 private:
  std::vector<double> values_;
};

// Samples of each figure.
struct Series {
  void Add(const Figures& run);
  const Samples& operator[](const std::string& name) const { return figures.at(name); }

  std::map<std::string, Samples> figures;
};

// Runs each of `count` candidates `turns` times, in alternating order so that drift favours none.
std::vector<Series> TakeTurns(std::size_t count, int turns,
                              const std::function<Figures(std::size_t candidate)>& run);

std::string Number(double value);  // To three digits or so.

// Prints rows as they come, and draws them when it is done.
class RatioTable {
 public:
  explicit RatioTable(std::string title);

  void Add(const std::string& work, const Samples& ours, const std::string& baseline_name,
           const Samples& baseline);
  void WriteSvg(const std::string& path) const;

 private:
  struct Bar {
    std::string label;
    double ratio;
  };

  std::string title_;
  std::vector<Bar> bars_;
};

// Prints one line of a Markdown table; with `header`, the rule under it too.
void PrintRow(const std::vector<std::string>& cells, bool header = false);

}  // namespace muster::bench
