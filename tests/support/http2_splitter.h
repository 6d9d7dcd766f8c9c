#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace muster::test {

// An HTTP/2 frame, or some bytes of another protocol.
struct Frame {
  std::string bytes{};
  std::uint32_t stream = 0;
  bool opens_stream = false;
  bool is_answer = false;  // From a server, this would be part of the reply on `stream`.
  std::string request{};   // From a client: the gRPC messages that this frame completes.
};

// Cuts both directions of one connection into frames. If the client does not speak plain-text
// HTTP/2, each piece of input counts as one frame, and as a whole request or reply, on stream 0.
class Http2Splitter {
 public:
  std::vector<Frame> FromClient(std::string_view bytes);
  std::vector<Frame> FromServer(std::string_view bytes);

 private:
  enum class Protocol { kUnknown, kHttp2, kOther };

  void TrackRequest(Frame& frame);

  Protocol protocol_ = Protocol::kUnknown;
  std::string from_client_, from_server_;
  std::size_t server_bytes_passed_ = 0;  // Of from_server_, sent on before the protocol was known.
  std::uint32_t last_stream_ = 0;
  std::map<std::uint32_t, std::string> partial_messages_;
};

}  // namespace muster::test
