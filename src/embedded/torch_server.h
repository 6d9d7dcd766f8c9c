// Serves PyTorch's TCPStore on the master's port, as torchrun's agent does on its own.
//
// That protocol has no token. So it is served only while a node that has the token asks for it, and
// it reaches nothing of muster's: its keys and its memory are apart, and it keeps no host alive.
#pragma once

#include <cstddef>
#include <list>
#include <string>
#include <string_view>

#include "base/log.h"
#include "embedded/torch_keys.h"
#include "http/listener.h"

namespace muster::embedded {

// It lives on the reactor's loop.
class TorchServer final : public http::OtherProtocol {
 public:
  // For keys, values and all that is in flight.
  static constexpr std::size_t kMaxBytes = std::size_t{512} << 20;

  explicit TorchServer(http::Reactor& reactor);
  ~TorchServer() override;

  // Drops every key and connection, and then serves or does not.
  void Reset(bool serve);

  bool Claims(std::string_view start) const override;
  void Adopt(core::Fd socket, std::string start) override;
  std::size_t connections() const override;

 private:
  class Worker;

  http::Reactor& reactor_;
  const std::size_t max_workers_;
  bool serving_ = false;
  TorchKeys keys_;
  std::size_t in_flight_ = 0;
  core::LogThrottle log_;
  std::list<Worker> workers_;
};

}  // namespace muster::embedded
