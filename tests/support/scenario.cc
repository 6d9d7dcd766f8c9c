#include "support/scenario.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <sstream>
#include <stdexcept>

#include "support/temp_dir.h"

namespace muster::test {
namespace {

std::chrono::milliseconds ParseSeconds(const std::string& text) {
  if (!text.ends_with('s') || text.ends_with("ms")) {
    throw std::runtime_error("a scenario's times are in seconds, such as 1.5s, not " + text);
  }
  return std::chrono::milliseconds(std::llround(std::stod(text) * 1'000));
}

}  // namespace

ScenarioInput::ScenarioInput(const std::string& line, std::chrono::milliseconds before)
    : time_(before) {
  std::istringstream words(line);
  words >> name_;
  if (std::isdigit(static_cast<unsigned char>(name_.at(0))) != 0) {
    time_ = ParseSeconds(name_);
    words >> name_;
  }
  if (time_ < before) throw std::runtime_error("time runs backwards at: " + line);
  while (words >> std::ws && !words.eof()) {
    std::string field;
    while (words.peek() > ' ' && words.peek() != '=') field += static_cast<char>(words.get());
    std::string& value = fields_[field];
    if (words.get() == '=') words >> std::quoted(value);
  }
}

std::string ScenarioInput::Text(const std::string& field, const std::string& otherwise) const {
  return Has(field) ? fields_.at(field) : otherwise;
}

int ScenarioInput::Number(const std::string& field, int otherwise) const {
  return Has(field) ? std::stoi(fields_.at(field)) : otherwise;
}

std::chrono::milliseconds ScenarioInput::Time(const std::string& field,
                                              std::chrono::milliseconds otherwise) const {
  return Has(field) ? ParseSeconds(fields_.at(field)) : otherwise;
}

std::string ScenarioTime(std::chrono::milliseconds time) {
  std::ostringstream text;
  text << std::setprecision(12) << std::chrono::duration<double>(time).count() << 's';
  return text.str();
}

std::string PlayScenario(const std::string& script, const ScenarioStep& step) {
  std::istringstream lines(script);
  std::string played;
  std::chrono::milliseconds now{};
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(' ')) continue;
    played += line + '\n';
    if (line.empty() || line.starts_with('#')) continue;
    const ScenarioInput input(line, now);
    now = input.time();
    for (const std::string& output : step(input)) played += "    " + output + '\n';
  }
  return played;
}

std::string PlayScenarioFile(const std::string& path, const ScenarioStep& step) {
  std::string played = PlayScenario(ReadFile(path), step);
  if (std::getenv("MUSTER_REWRITE_SCENARIOS") != nullptr) std::ofstream(path) << played;
  return played;
}

std::vector<std::string> ScenariosIn(const std::string& folder) {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == ".txt") names.push_back(entry.path().stem());
  }
  if (names.empty()) throw std::runtime_error("there is no scenario in " + folder);
  std::sort(names.begin(), names.end());
  return names;
}

}  // namespace muster::test
