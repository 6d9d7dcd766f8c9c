// Past these, input is refused and a record counts as damaged.
#pragma once

#include <cstddef>
#include <cstdint>

namespace muster::rendezvous {

inline constexpr std::size_t kMaxNameBytes = 255;
inline constexpr std::size_t kMaxValueBytes = std::size_t{64} << 10;
inline constexpr int kMaxSignal = 64;
inline constexpr int kMaxPeers = 32'768;
inline constexpr std::size_t kMaxInflatedBytes = std::size_t{64} << 20;
inline constexpr std::size_t kMaxCompressedBytes = std::size_t{1536} << 10;
inline constexpr std::int64_t kMaxTimeMillis = 9'000'000'000'000;  // The clock holds no more.
// For the keys and the framing that go with a record in one request.
inline constexpr std::size_t kRequestOverheadBytes = std::size_t{8} << 10;

// These are cut to size instead.
inline constexpr std::size_t kMaxMessageBytes = std::size_t{1} << 10;
inline constexpr std::size_t kMaxStderrBytes = std::size_t{8} << 10;
inline constexpr std::size_t kMaxListedNames = 64;
inline constexpr int kMaxEvents = 64;
inline constexpr int kPastRoundsKept = 32;
inline constexpr int kStacksKept = 8;  // In rounds.
inline constexpr std::size_t kPausesKept = 16;

}  // namespace muster::rendezvous
