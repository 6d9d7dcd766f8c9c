// Lets a Loop wait for sockets, with libevent.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "absl/status/statusor.h"
#include "io/loop.h"

struct event;
struct event_base;

namespace muster::http {

class Reactor final : public core::Loop::Poller {
 public:
  enum class Readiness { kReadable, kWritable };

  struct WithLoop {
    std::shared_ptr<core::Loop> loop;
    Reactor* reactor = nullptr;  // The loop owns it.
  };
  // Fails if the process is out of descriptors or threads.
  static absl::StatusOr<WithLoop> Start();

  Reactor(const Reactor&) = delete;
  Reactor& operator=(const Reactor&) = delete;
  ~Reactor() override;

  core::Loop& loop() const { return *loop_; }

  // On the loop: calls `handler` there for as long as `fd` is ready. Cancel before closing `fd`.
  core::Pending While(int fd, Readiness readiness, std::function<void()> handler);

  void Wait(core::TimePoint until) override;
  void Dispatch() override;
  void Wake() override;

 private:
  explicit Reactor(event_base* base);

  core::Loop* loop_ = nullptr;
  event_base* base_;
  event* alarm_;
  event* wake_;
  std::unordered_map<std::uint64_t, std::function<void()>> handlers_;
  std::uint64_t added_ = 0;
  // libevent's callbacks run off the loop, so they only note here what is ready.
  std::vector<std::uint64_t> ready_;
};

}  // namespace muster::http
