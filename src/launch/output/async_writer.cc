#include "launch/output/async_writer.h"

#include <cerrno>
#include <chrono>
#include <climits>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "base/worker.h"
#include "io/files.h"

namespace muster::launch {
namespace {

constexpr std::size_t kMaxQueuedBytes = 1 << 20;
constexpr Duration kHurriedFlush{1'000};

std::size_t PieceSize(const Destination& destination, std::string_view text) {
  if (!destination.shared || text.size() <= PIPE_BUF) return text.size();
  const std::size_t newline = text.rfind('\n', PIPE_BUF - 1);
  return newline == std::string_view::npos ? PIPE_BUF : newline + 1;
}

}  // namespace

struct AsyncWriter::Queue {
  void Deliver(Destination& destination, std::string_view text) {
    while (!text.empty()) {
      const std::size_t size = PieceSize(destination, text);
      const int error = core::WriteAll(destination.fd.get(), text.substr(0, size));
      text.remove_prefix(size);
      const std::lock_guard lock(mutex);
      ++pieces_written;
      if (error != 0) return Fail(destination, error);
    }
  }

  void Fail(Destination& destination, int error) {
    const absl::Status status = core::SystemError(error, "cannot write to " + destination.name);
    failure.Update(status);
    reader_gone |= error == EPIPE;
    if (std::exchange(destination.failure_told, true)) return;
    wake();
    if (error != EPIPE) core::Log(LogLevel::kWarning, core::MessageOf(status) + "; output is lost");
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
      if (bytes > kMaxQueuedBytes) wake();
      bytes -= text.size();
      changed.notify_all();
    }
  }

  std::function<void()> wake;
  std::mutex mutex;
  std::condition_variable_any changed;
  std::deque<std::pair<std::shared_ptr<Destination>, std::string>> items;
  std::size_t bytes = 0;  // With the item that is being written.
  std::size_t pieces_written = 0;
  absl::Status failure;
  bool reader_gone = false, closed = false;
};

absl::StatusOr<std::unique_ptr<AsyncWriter>> AsyncWriter::Start(std::function<void()> wake) {
  std::unique_ptr<AsyncWriter> writer(new AsyncWriter());
  writer->queue_ = std::make_shared<Queue>();
  writer->queue_->wake = std::move(wake);
  const absl::Status started = core::StartThread(writer->thread_, "muster-write",
                                                 [queue = writer->queue_] { queue->Serve(); });
  if (!started.ok()) return started;
  return writer;
}

AsyncWriter::~AsyncWriter() {
  if (!thread_.joinable()) return;
  std::unique_lock lock(queue_->mutex);
  queue_->closed = true;
  queue_->changed.notify_all();
  const bool writing = queue_->bytes > 0;
  lock.unlock();
  // Nothing can interrupt a write that hangs. The thread owns the queue.
  writing ? thread_.detach() : thread_.join();
}

void AsyncWriter::Write(std::shared_ptr<Destination> destination, std::string text) {
  if (text.empty()) return;
  const std::lock_guard lock(queue_->mutex);
  queue_->bytes += text.size();
  queue_->items.emplace_back(std::move(destination), std::move(text));
  queue_->changed.notify_all();
}

bool AsyncWriter::full() const {
  const std::lock_guard lock(queue_->mutex);
  return queue_->bytes > kMaxQueuedBytes;
}

bool AsyncWriter::Flush(const std::stop_token& hurry) {
  std::unique_lock lock(queue_->mutex);
  const auto empty = [&] { return queue_->bytes == 0; };
  queue_->changed.wait(lock, hurry, empty);
  for (std::size_t before = SIZE_MAX; !empty() && before != queue_->pieces_written;) {
    before = queue_->pieces_written;
    queue_->changed.wait_for(lock, kHurriedFlush, empty);
  }
  return empty();
}

absl::Status AsyncWriter::first_failure() const {
  const std::lock_guard lock(queue_->mutex);
  return queue_->failure;
}

bool AsyncWriter::reader_gone() const {
  const std::lock_guard lock(queue_->mutex);
  return queue_->reader_gone;
}

}  // namespace muster::launch
