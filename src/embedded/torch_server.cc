#include "embedded/torch_server.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "http/stream.h"

namespace muster::embedded {

class TorchServer::Worker final : public TorchKeys::Client {
 public:
  Worker(TorchServer& server, core::Fd socket, std::string start)
      : server_(server),
        stream_(
            server.reactor_, std::move(socket), [this] { Advance(); }, std::move(start)) {}
  ~Worker() override {
    server_.keys_.Forget(*this);
    server_.in_flight_ -= held_;
  }

  void Send(const std::vector<TorchKeys::Bytes>& reply) override {
    for (const TorchKeys::Bytes& part : reply) stream_.Queue(part);
    stream_.Send();
  }

  // It may destroy this.
  void Advance() {
    const absl::Status status = RunRequests();
    if (!status.ok()) {
      server_.log_.Log(server_.reactor_.loop().Now(), LogLevel::kWarning,
                       "the workers' TCPStore closes a connection: " + core::MessageOf(status));
    }
    // Some requests have no reply, so their sender may be gone before they have run.
    if (!status.ok() || (stream_.ended() && stream_.flushed())) server_.workers_.erase(place);
  }

  std::list<Worker>::iterator place;

 private:
  // One reply is sent before the next request runs.
  absl::Status RunRequests() {
    std::string_view rest = stream_.input();
    while (!rest.empty() && stream_.flushed() && HasRoom(rest.size())) {
      const absl::StatusOr<std::size_t> size = server_.keys_.Run(*this, rest);
      if (!size.ok()) return size.status();
      if (*size == 0) break;
      rest.remove_prefix(*size);
    }
    if (rest.size() < stream_.input().size()) stream_.Take(stream_.input().size() - rest.size());
    if (HasRoom(stream_.input().size())) return absl::OkStatus();
    return absl::ResourceExhaustedError(
        absl::StrCat("it holds its limit of ", kMaxBytes, " bytes"));
  }

  // Counts what this connection holds anew.
  bool HasRoom(std::size_t input) {
    constexpr std::size_t kChunkOverhead = 128;
    server_.in_flight_ -= std::exchange(held_, input + kChunkOverhead * stream_.queued_chunks());
    server_.in_flight_ += held_;
    return server_.in_flight_ + server_.keys_.bytes() <= kMaxBytes;
  }

  TorchServer& server_;
  http::Stream stream_;
  std::size_t held_ = 0;
};

// Workers never take the descriptors that the nodes need.
TorchServer::TorchServer(http::Reactor& reactor)
    : reactor_(reactor), max_workers_(http::MaxConnections() / 4 * 3) {}

TorchServer::~TorchServer() = default;

void TorchServer::Reset(bool serve) {
  workers_.clear();
  keys_ = TorchKeys();
  serving_ = serve;
}

// Up to 2.0, PyTorch also opens a connection that it never writes to, and aborts if that is
// answered.
bool TorchServer::Claims(std::string_view start) const {
  return serving_ && (start.empty() || TorchKeys::IsRequest(start));
}

std::size_t TorchServer::connections() const { return workers_.size(); }

void TorchServer::Adopt(core::Fd socket, std::string start) {
  if (workers_.size() >= max_workers_) {
    return log_.Log(reactor_.loop().Now(), LogLevel::kWarning,
                    absl::StrCat("the workers' TCPStore has no descriptor left for more than ",
                                 max_workers_, " connections: raise `ulimit -n`"));
  }
  const auto place = workers_.emplace(workers_.end(), *this, std::move(socket), std::move(start));
  place->place = place;
  place->Advance();
}

}  // namespace muster::embedded
