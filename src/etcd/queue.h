// gRPC's completion queue, as the place where a loop sleeps. Only channel.cc needs to see inside.
#pragma once

#include <grpcpp/alarm.h>
#include <grpcpp/channel.h>
#include <grpcpp/completion_queue.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "io/loop.h"

namespace muster::etcd {

// Deadlines for gRPC, on the steady clock.
gpr_timespec Never();
gpr_timespec In(std::chrono::nanoseconds wait);

class Queue final : public core::Loop::Poller {
 public:
  using Completion = absl::AnyInvocable<void(bool ok)>;

  ~Queue() override;

  grpc::CompletionQueue* get() { return queue_.get(); }

  // The tag for one operation.
  void* Tag(Completion completion);
  // Counts something whose messages are urgent, for as long as the result is kept.
  core::Pending Expect();
  // A failover hangs up on the members that are slower to connect. Where that would leak a socket,
  // this keeps the channel until it has connected, or for half a minute. An idle one may be about
  // to dial, and is kept until that is known.
  void Discard(std::shared_ptr<grpc::Channel> channel);

  void Wait(core::TimePoint until) override;
  void Dispatch() override;
  void Wake() override;
  bool Quiet() const override { return expected_ == 0; }

 private:
  struct Event {
    void* tag = nullptr;
    bool ok = false;
  };

  void KeepWhileDialling(std::shared_ptr<grpc::Channel> channel);
  void Linger(std::uint64_t id, core::TimePoint until);

  std::unique_ptr<grpc::CompletionQueue> queue_ = std::make_unique<grpc::CompletionQueue>();
  int outstanding_ = 0;
  int expected_ = 0;
  std::size_t burst_ = 1;  // How many events one Wait may take.
  std::vector<Event> events_;
  std::map<std::uint64_t, std::shared_ptr<grpc::Channel>> lingering_;
  std::uint64_t discarded_ = 0;
  int settling_ = 0;  // Discarded channels that may yet begin to dial.

  std::mutex wake_mutex_;
  bool waking_ = false;
  grpc::Alarm alarm_;
};

}  // namespace muster::etcd
