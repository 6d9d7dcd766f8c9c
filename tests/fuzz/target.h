// Fuzz targets. libFuzzer runs them through scripts/fuzz, and ctest replays their seeds and finds.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace muster::fuzz {

struct Target {
  std::string name{};
  // Returns whether the input was accepted, and throws if a property does not hold.
  bool (*run)(std::string_view input) = nullptr;
  std::vector<std::string> seeds{};  // Each is accepted.
};

std::vector<Target> TextTargets();
std::vector<Target> RecordTargets();
std::vector<Target> HttpTargets();

inline std::vector<Target> AllTargets() {
  std::vector<Target> all;
  for (const auto& some : {TextTargets(), RecordTargets(), HttpTargets()}) {
    all.insert(all.end(), some.begin(), some.end());
  }
  return all;
}

#define MUSTER_PROPERTY(condition) \
  ((condition) ? void() : throw std::logic_error("does not hold: " #condition))

inline bool IsPrintable(std::string_view text) {
  return std::all_of(text.begin(), text.end(), [](char c) { return c >= ' ' && c <= '~'; });
}

inline bool Mentions(const absl::Status& status, std::string_view text) {
  return std::string(status.message()).find(text) != std::string::npos;
}

// Whatever the input was, an error is one line of bounded length. Returns false, for a target.
inline bool Refused(const absl::Status& error,
                    absl::StatusCode code = absl::StatusCode::kInvalidArgument) {
  const std::string message(error.message());
  if (error.code() == code && !message.empty() && message.size() < 20'000 && IsPrintable(message)) {
    return false;
  }
  throw std::logic_error("not a clear error: " + error.ToString());
}

// Takes a byte off the front, or gives 0 at the end.
inline unsigned TakeByte(std::string_view& input) {
  if (input.empty()) return 0;
  const auto byte = static_cast<unsigned char>(input.front());
  input.remove_prefix(1);
  return byte;
}

// A piece is a byte for its length, and its bytes.
inline std::string Piece(const std::string& bytes) {
  MUSTER_PROPERTY(bytes.size() < 256);
  return static_cast<char>(bytes.size()) + bytes;
}

inline std::string_view TakePiece(std::string_view& input) {
  const unsigned size = TakeByte(input);
  const std::string_view piece = input.substr(0, size);
  input.remove_prefix(piece.size());
  return piece;
}

}  // namespace muster::fuzz
