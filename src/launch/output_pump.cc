#include "launch/output_pump.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "core/worker.h"

namespace muster::launch {
namespace {

constexpr std::size_t kTailBytes = 4'096;
constexpr std::size_t kMaxLineBytes = 1 << 20;

}  // namespace

absl::StatusOr<std::unique_ptr<OutputPump>> OutputPump::Start(Route console, std::string prefix,
                                                              Route file) {
  absl::StatusOr<Pipe> pipe = MakePipe(), wake = MakePipe();
  if (!pipe.ok()) return pipe.status();
  if (!wake.ok()) return wake.status();
  std::unique_ptr<OutputPump> pump(new OutputPump());
  pump->on_terminal_ = console.destination && isatty(console.destination->fd.get()) != 0;
  pump->console_ = std::move(console);
  pump->file_ = std::move(file);
  pump->prefix_ = std::move(prefix);
  pump->pipe_ = *std::move(pipe);
  pump->wake_ = *std::move(wake);
  pump->thread_ = core::StartThread("muster-pump", [self = pump.get()] { self->Pump(); });
  return pump;
}

OutputPump::~OutputPump() {
  ending_.request_stop();
  core::WriteAll(wake_.write.get(), "!");
  thread_.join();
}

void OutputPump::ReadAvailable() {
  int available = 0;
  if (ioctl(pipe_.read.get(), FIONREAD, &available) != 0 || available <= 0) return;
  std::string bytes(available, '\0');
  bytes.resize(std::max<ssize_t>(read(pipe_.read.get(), bytes.data(), bytes.size()), 0));
  unsent_ += bytes;
  // One byte more shows whether the tail's first line is whole.
  tail_.append(bytes, bytes.size() - std::min(bytes.size(), kTailBytes + 1));
  tail_.erase(0, tail_.size() - std::min(tail_.size(), kTailBytes + 1));
}

std::string OutputPump::Tail() {
  const std::lock_guard lock(mutex_);
  ReadAvailable();
  return std::string(LastLines(tail_, kTailBytes));
}

void OutputPump::EndLine(char ending, std::string& lines) {
  lines.append(prefix_).append(line_).push_back(ending);
  line_.clear();
}

std::string OutputPump::TakeLines(std::string_view bytes) {
  std::string lines;
  for (const char c : bytes) {
    // A progress bar ends its lines with a carriage return alone.
    if (std::exchange(after_return_, c == '\r') && c != '\n' && !line_.empty()) {
      EndLine(on_terminal_ ? '\r' : '\n', lines);
    }
    if (c == '\n' || line_.size() == kMaxLineBytes) EndLine('\n', lines);
    if (c != '\n' && c != '\r') line_.push_back(c);
  }
  return lines;
}

void OutputPump::Pump() {
  const std::stop_token hurry = ending_.get_token();
  for (bool last = false; !last;) {
    pollfd ready[] = {{pipe_.read.get(), POLLIN, 0}, {wake_.read.get(), POLLIN, 0}};
    poll(ready, 2, -1);
    last = hurry.stop_requested();
    std::unique_lock lock(mutex_);
    ReadAvailable();
    const std::string bytes = std::exchange(unsent_, {});
    lock.unlock();

    if (file_.destination) file_.outlet->Write(file_.destination, bytes, hurry);
    if (!console_.destination) continue;
    std::string lines = TakeLines(bytes);
    if (last && !line_.empty()) EndLine('\n', lines);
    console_.outlet->Write(console_.destination, std::move(lines), hurry);
  }
}

}  // namespace muster::launch
