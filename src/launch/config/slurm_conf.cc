// A Slurm node's name need not be a host's. Every node has slurm.conf, so all find the same address
// there, and none has to ask the controller.
#include <algorithm>
#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "io/text_file.h"
#include "launch/config/raw_settings.h"

namespace muster::launch {
namespace {

using Words = std::vector<std::string>;

constexpr std::size_t kMaxConfBytes = std::size_t{16} << 20;
constexpr std::size_t kMaxConfFiles = 256;

// The expanded value of `key`, which ends in "=". Empty if the line has none.
Words HostsOf(const Words& line, const std::string& key) {
  for (const std::string& word : line) {
    if (!absl::StartsWithIgnoreCase(word, key)) continue;
    return ExpandHostList(word.substr(key.size())).value_or(Words());
  }
  return {};
}

std::optional<std::string> AddressIn(const Words& line, const std::string& node) {
  const Words names = HostsOf(line, "NodeName=");
  const auto name = std::find(names.begin(), names.end(), node);
  if (name == names.end()) return std::nullopt;
  for (const char* key : {"NodeAddr=", "NodeHostname="}) {
    const Words addresses = HostsOf(line, key);
    if (addresses.size() >= names.size()) return addresses[name - names.begin()];
    if (addresses.size() == 1) return addresses[0];
  }
  return node;
}

}  // namespace

std::string SlurmNodeAddress(const std::string& conf, const std::string& node) {
  std::vector<std::filesystem::path> files = {conf};
  for (std::size_t i = 0; i < std::min(files.size(), kMaxConfFiles); ++i) {
    const std::string text = absl::StrReplaceAll(
        core::ReadTextFile(files[i], kMaxConfBytes).value_or(""), {{"\\\n", " "}, {"\"", ""}});
    for (const absl::string_view line : absl::StrSplit(text, '\n')) {
      const Words words = absl::StrSplit(line.substr(0, line.find('#')), absl::ByAnyChar(" \t\r"),
                                         absl::SkipEmpty());
      if (words.size() == 2 && absl::EqualsIgnoreCase(words[0], "Include")) {
        files.push_back(files[0].parent_path() / words[1]);
      }
      if (std::optional<std::string> address = AddressIn(words, node)) return *std::move(address);
    }
  }
  return node;
}

}  // namespace muster::launch
