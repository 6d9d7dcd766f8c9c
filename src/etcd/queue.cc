#include "etcd/queue.h"

#include <grpc/support/cpu.h>
#include <grpc/support/time.h>
#include <grpcpp/grpcpp.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <thread>
#include <utility>

#include "absl/base/dynamic_annotations.h"
#include "base/status.h"
#include "base/worker.h"
#include "etcd/channel.h"

namespace muster::etcd {
namespace {

constexpr int kBusy = 4;
constexpr std::size_t kLongestBurst = 128;
constexpr std::chrono::seconds kLongestLinger{30};
constexpr std::chrono::seconds kLongestSettling{1};

// Before 1.53, gRPC never frees a connection whose channel was destroyed during the handshake.
bool LeaksHandshakes() {
  int major = 0, minor = 0;
  std::sscanf(grpc::Version().c_str(), "%d.%d", &major, &minor);
  return major == 1 && minor < 53;
}

// gRPC ends the process or hangs if it cannot get the threads and descriptors that it starts with.
absl::Status CheckRoomForGrpc() {
  constexpr int kDescriptors = 8;
  constexpr int kThreadsBesidePool = 8;  // With muster's own.
  const int pool = std::clamp(static_cast<int>(gpr_cpu_num_cores()), 4, 32);
  if (absl::Status spare = core::CheckSpareDescriptors(kDescriptors); !spare.ok()) return spare;
  return core::CheckSpareThreads(pool + kThreadsBesidePool);
}

// gRPC is never shut down: doing so as the last client goes is slow, and races with exit.
absl::Status StartGrpc() {
  static std::atomic<bool> started{false};
  if (absl::Status room = started ? absl::OkStatus() : CheckRoomForGrpc(); !room.ok()) return room;
  static const pid_t owner = (grpc_init(), getpid());
  started = true;
  return getpid() == owner ? absl::OkStatus() : core::ForkedError();
}

}  // namespace

gpr_timespec Never() { return gpr_inf_future(GPR_CLOCK_MONOTONIC); }

gpr_timespec In(std::chrono::nanoseconds wait) {
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_nanos(wait.count(), GPR_TIMESPAN));
}

// By now all operations are cancelled, but gRPC has yet to hand them back.
Queue::~Queue() {
  while (settling_ > 0) {
    Wait(core::TimePoint::max());
    Dispatch();
  }
  // Nobody should have to wait for a handshake, so if one is under way, a thread does the rest.
  auto handshakes = std::exchange(lingering_, {});
  std::erase_if(handshakes, [](const auto& entry) {
    return entry.second->GetState(/*try_to_connect=*/false) != GRPC_CHANNEL_CONNECTING;
  });
  const bool aside = !handshakes.empty();
  while ((outstanding_ > 0 && !aside) || waking_) {
    Wait(core::TimePoint::max());
    Dispatch();
  }
  for (const auto& [id, channel] : handshakes) {
    channel->NotifyOnStateChange(GRPC_CHANNEL_CONNECTING, In(kLongestLinger), get(),
                                 Tag([](bool /*changed*/) {}));
  }
  const auto drain = [queue = std::shared_ptr(std::move(queue_)),
                      handshakes = std::move(handshakes)] {
    queue->Shutdown();
    for (Event event; queue->Next(&event.tag, &event.ok);) {
      delete static_cast<Completion*>(event.tag);
    }
  };
  std::thread thread;
  const bool started = aside && core::StartThread(thread, "muster-linger", drain).ok();
  started ? thread.detach() : drain();
}

void* Queue::Tag(Completion completion) {
  ++outstanding_;
  return new Completion(std::move(completion));
}

core::Pending Queue::Expect() {
  ++expected_;
  return core::Pending([this] { --expected_; });
}

// A call on an idle channel queues a request to dial. gRPC 1.51 obeys one that it comes to after
// the channel's end, and nothing closes that connection. A request for the channel's state is
// served after it, and at once if it names a state that a live channel is never in.
void Queue::Discard(std::shared_ptr<grpc::Channel> channel) {
  if (channel->GetState(/*try_to_connect=*/false) != GRPC_CHANNEL_IDLE) {
    return KeepWhileDialling(std::move(channel));
  }
  ++settling_;
  channel->NotifyOnStateChange(GRPC_CHANNEL_SHUTDOWN, In(kLongestSettling), get(),
                               Tag([this, channel](bool /*changed*/) {
                                 --settling_;
                                 KeepWhileDialling(channel);
                               }));
}

void Queue::KeepWhileDialling(std::shared_ptr<grpc::Channel> channel) {
  static const bool leaks = LeaksHandshakes();
  if (!leaks) return;
  lingering_[++discarded_] = std::move(channel);
  Linger(discarded_, std::chrono::steady_clock::now() + kLongestLinger);
}

// A channel that has failed dials on, and does not say when it is in a handshake.
void Queue::Linger(std::uint64_t id, core::TimePoint until) {
  const auto found = lingering_.find(id);
  if (found == lingering_.end()) return;
  const grpc_connectivity_state state = found->second->GetState(/*try_to_connect=*/false);
  const bool dials = state == GRPC_CHANNEL_CONNECTING || state == GRPC_CHANNEL_TRANSIENT_FAILURE;
  if (!dials || std::chrono::steady_clock::now() > until) {
    lingering_.erase(found);
    return;
  }
  found->second->NotifyOnStateChange(state, In(std::chrono::seconds(1)), get(),
                                     Tag([this, id, until](bool) { Linger(id, until); }));
}

void Queue::Wait(core::TimePoint until) {
  gpr_timespec deadline =
      until == core::TimePoint::max() ? Never() : In(until - std::chrono::steady_clock::now());
  // gRPC's templates finish here what another thread began. The queue orders the two, but
  // ThreadSanitizer cannot see that in a gRPC that was built without it.
  ABSL_ANNOTATE_IGNORE_READS_AND_WRITES_BEGIN();
  Event event;
  std::size_t room = burst_;
  while (events_.size() < room &&
         queue_->AsyncNext(&event.tag, &event.ok, deadline) == grpc::CompletionQueue::GOT_EVENT) {
    events_.push_back(event);
    if (event.tag == &alarm_) ++room;  // Or a run of wake-ups would keep the sockets unread.
    deadline = gpr_inf_past(GPR_CLOCK_MONOTONIC);
  }
  ABSL_ANNOTATE_IGNORE_READS_AND_WRITES_END();
}

void Queue::Dispatch() {
  // Looking for a further event costs a system call, so it is done only under load.
  burst_ = expected_ >= kBusy ? kLongestBurst : 1;
  for (const Event& event : events_) {
    if (event.tag == &alarm_) {
      const std::lock_guard lock(wake_mutex_);
      waking_ = false;
    } else {
      --outstanding_;
      const std::unique_ptr<Completion> completion(static_cast<Completion*>(event.tag));
      (*completion)(event.ok);
    }
  }
  events_.clear();
}

void Queue::Wake() {
  const std::lock_guard lock(wake_mutex_);
  if (std::exchange(waking_, true)) return;
  alarm_.Set(get(), gpr_inf_past(GPR_CLOCK_MONOTONIC), &alarm_);
}

absl::StatusOr<QueueAndLoop> StartLoop() {
  const core::SignalsBlocked blocked;  // For the threads that gRPC starts.
  if (absl::Status started = StartGrpc(); !started.ok()) return started;

  // One thread at a time polls for all of gRPC, so further loops would only add hand-overs.
  constexpr std::size_t kMaxLoops = 4;
  struct Pool {
    std::mutex mutex;
    std::array<std::pair<std::weak_ptr<core::Loop>, Queue*>, kMaxLoops> loops;
  };
  static Pool& pool = *new Pool();
  const std::lock_guard lock(pool.mutex);
  auto& [least_used, its_queue] = *std::min_element(
      pool.loops.begin(), pool.loops.end(),
      [](const auto& a, const auto& b) { return a.first.use_count() < b.first.use_count(); });
  std::shared_ptr<core::Loop> loop = least_used.lock();
  if (!loop) {
    auto queue = std::make_unique<Queue>();
    its_queue = queue.get();
    loop = core::Loop::Create(std::move(queue));
    if (!loop->status().ok()) return loop->status();
    least_used = loop;
  }
  return QueueAndLoop{its_queue, std::move(loop)};
}

}  // namespace muster::etcd
