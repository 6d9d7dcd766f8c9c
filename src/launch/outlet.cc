#include "launch/outlet.h"

#include <chrono>
#include <climits>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

#include "core/log.h"
#include "core/status.h"
#include "core/worker.h"

namespace muster::launch {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kMaxQueuedBytes = 1 << 20;
constexpr Duration kStalledAfter{10'000};
constexpr Duration kHurriedFlush{1'000};

std::size_t PieceSize(const Destination& destination, std::string_view text) {
  if (!destination.shared || text.size() <= PIPE_BUF) return text.size();
  const std::size_t newline = text.rfind('\n', PIPE_BUF - 1);
  return newline == std::string_view::npos ? PIPE_BUF : newline + 1;
}

}  // namespace

struct Outlet::Queue {
  // Returns early if the destination stalls, or on a stop.
  void WaitUntilAtMost(std::size_t limit, std::unique_lock<std::mutex>& lock,
                       const std::stop_token& stop) {
    while (bytes > limit && !Stalled() && !stop.stop_requested()) {
      changed.wait_until(lock, stop, moved + kStalledAfter, [&] { return bytes <= limit; });
    }
  }

  bool Stalled() const { return bytes > 0 && Clock::now() >= moved + kStalledAfter; }

  void Deliver(Destination& destination, std::string_view text) {
    while (!text.empty()) {
      const std::size_t size = PieceSize(destination, text);
      if (const int error = core::WriteAll(destination.fd.get(), text.substr(0, size));
          error != 0) {
        if (std::exchange(destination.failure_told, true)) return;
        const absl::Status status = SystemError(error, "cannot write to " + destination.name);
        return core::Log(LogLevel::kWarning, core::MessageOf(status) + "; output is being lost");
      }
      text.remove_prefix(size);
      const std::lock_guard lock(mutex);
      moved = Clock::now();
    }
  }

  void Serve() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return closed || !items.empty(); });
      if (closed) return;
      auto [destination, text] = std::move(items.front());
      items.pop_front();
      lock.unlock();
      Deliver(*destination, text);
      destination.reset();
      lock.lock();
      bytes -= text.size();
      moved = Clock::now();
      dropping = false;
      changed.notify_all();
    }
  }

  std::mutex mutex;
  std::condition_variable_any changed;
  std::deque<std::pair<std::shared_ptr<Destination>, std::string>> items;
  std::size_t bytes = 0;  // With the item that is being written.
  Clock::time_point moved;
  bool dropping = false, closed = false;
};

Outlet::Outlet()
    : queue_(std::make_shared<Queue>()),
      thread_(core::StartThread("muster-write", [queue = queue_] { queue->Serve(); })) {}

Outlet::~Outlet() {
  std::unique_lock lock(queue_->mutex);
  queue_->closed = true;
  queue_->changed.notify_all();
  const bool writing = queue_->bytes > 0;
  lock.unlock();
  // Nothing can interrupt a write that hangs. The thread owns the queue.
  writing ? thread_.detach() : thread_.join();
}

void Outlet::Write(std::shared_ptr<Destination> destination, std::string text,
                   const std::stop_token& hurry) {
  if (text.empty()) return;
  std::unique_lock lock(queue_->mutex);
  queue_->WaitUntilAtMost(kMaxQueuedBytes, lock, hurry);
  if (queue_->bytes > kMaxQueuedBytes && queue_->Stalled()) {
    if (std::exchange(queue_->dropping, true)) return;
    return core::Log(LogLevel::kWarning,
                     destination->name + " has taken nothing for 10s; output is being lost");
  }
  if (queue_->bytes == 0) queue_->moved = Clock::now();
  queue_->bytes += text.size();
  queue_->items.emplace_back(std::move(destination), std::move(text));
  queue_->changed.notify_all();
}

void Outlet::Flush(const std::stop_token& hurry) {
  std::unique_lock lock(queue_->mutex);
  queue_->WaitUntilAtMost(0, lock, hurry);
  queue_->changed.wait_for(lock, kHurriedFlush,
                           [&] { return queue_->bytes == 0 || queue_->Stalled(); });
}

}  // namespace muster::launch
