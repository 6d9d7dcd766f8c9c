#include "support/http2_splitter.h"

#include <algorithm>
#include <utility>

namespace muster::test {
namespace {

constexpr std::string_view kPreface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
constexpr std::size_t kFrameHeader = 9;    // Length (3), type, flags, stream (4).
constexpr std::size_t kMessageHeader = 5;  // Compressed, length (4).
constexpr char kData = 0, kHeaders = 1, kReset = 3;

std::uint32_t BigEndian(std::string_view bytes) {
  std::uint32_t number = 0;
  for (const char byte : bytes) number = number << 8 | static_cast<unsigned char>(byte);
  return number;
}

char TypeOf(const Frame& frame) { return frame.bytes[3]; }

// Takes the whole frames from the front of `buffer`.
std::vector<Frame> TakeFrames(std::string& buffer) {
  std::vector<Frame> frames;
  std::string_view rest = buffer;
  while (rest.size() >= kFrameHeader) {
    const std::size_t size = kFrameHeader + BigEndian(rest.substr(0, 3));
    if (rest.size() < size) break;
    frames.push_back({.bytes = std::string(rest.substr(0, size)),
                      .stream = BigEndian(rest.substr(5, 4)) & 0x7fffffff});
    rest.remove_prefix(size);
  }
  buffer.erase(0, buffer.size() - rest.size());
  return frames;
}

}  // namespace

std::vector<Frame> Http2Splitter::FromClient(std::string_view bytes) {
  from_client_ += bytes;
  std::vector<Frame> frames;
  if (protocol_ == Protocol::kUnknown) {
    if (from_client_.starts_with(kPreface)) {
      protocol_ = Protocol::kHttp2;
      frames.push_back({.bytes = std::string(kPreface)});
      from_client_.erase(0, kPreface.size());
    } else if (kPreface.starts_with(from_client_)) {
      return frames;
    } else {
      protocol_ = Protocol::kOther;
    }
  }
  if (protocol_ == Protocol::kOther) {
    const std::string all = std::exchange(from_client_, {});
    return {{.bytes = all, .request = all}};
  }
  for (Frame& frame : TakeFrames(from_client_)) {
    TrackRequest(frame);
    frames.push_back(std::move(frame));
  }
  return frames;
}

void Http2Splitter::TrackRequest(Frame& frame) {
  if (TypeOf(frame) == kHeaders && frame.stream > last_stream_) {
    frame.opens_stream = true;
    last_stream_ = frame.stream;
  }
  if (TypeOf(frame) == kReset) partial_messages_.erase(frame.stream);
  if (TypeOf(frame) != kData) return;

  std::string& partial = partial_messages_[frame.stream];
  partial.append(frame.bytes, kFrameHeader);
  while (partial.size() >= kMessageHeader) {
    const std::size_t size = kMessageHeader + BigEndian(std::string_view(partial).substr(1, 4));
    if (partial.size() < size) break;
    frame.request.append(partial, 0, size);
    partial.erase(0, size);
  }
  if (partial.empty()) partial_messages_.erase(frame.stream);
}

std::vector<Frame> Http2Splitter::FromServer(std::string_view bytes) {
  if (protocol_ == Protocol::kOther) return {{.bytes = std::string(bytes), .is_answer = true}};
  from_server_ += bytes;
  if (protocol_ == Protocol::kUnknown) {
    server_bytes_passed_ += bytes.size();
    return {{.bytes = std::string(bytes)}};
  }
  std::vector<Frame> frames = TakeFrames(from_server_);
  for (Frame& frame : frames) {
    const char type = TypeOf(frame);
    frame.is_answer = type == kData || type == kHeaders || type == kReset;
    const std::size_t passed = std::min(server_bytes_passed_, frame.bytes.size());
    frame.bytes.erase(0, passed);
    server_bytes_passed_ -= passed;
  }
  return frames;
}

}  // namespace muster::test
