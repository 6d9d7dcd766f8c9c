#include "cli/progress_display.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "base/status.h"
#include "base/worker.h"
#include "cli/output.h"

namespace muster::cli {
namespace {

constexpr std::chrono::seconds kFirstGap{1};
constexpr std::chrono::seconds kLongestGap{60};

// A line that wraps could not be overwritten.
void Redraw(std::string line) {
  winsize size{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1) {
    line.resize(std::min<std::size_t>(line.size(), size.ws_col - 1));
  }
  std::fputs(("\r\033[K" + line).c_str(), stderr);
}

}  // namespace

ProgressDisplay::ProgressDisplay() {
  const absl::Status started = core::StartThread(thread_, "muster-progress", [this] {
    isatty(STDERR_FILENO) != 0 ? ShowLive() : ShowInLog();
  });
  if (!started.ok()) Tell("progress is not shown: " + core::MessageOf(started));
}

ProgressDisplay::~ProgressDisplay() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void ProgressDisplay::Update(const Progress& progress) {
  const std::lock_guard lock(mutex_);
  line_ = "waiting for peers: " + Readable(ToString(progress));
  changed_.notify_one();
}

void ProgressDisplay::ShowLive() {
  std::string shown;
  for (;;) {
    {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return stopping_ || line_ != shown; });
      if (stopping_) break;
      shown = line_;
    }
    Redraw("muster: " + shown);
  }
  if (!shown.empty()) Redraw("");
}

void ProgressDisplay::ShowInLog() {
  for (auto gap = kFirstGap;; gap = std::min(2 * gap, kLongestGap)) {
    std::string line;
    {
      std::unique_lock lock(mutex_);
      changed_.wait_for(lock, gap, [&] { return stopping_; });
      changed_.wait(lock, [&] { return stopping_ || !line_.empty(); });
      if (stopping_) return;
      line = line_;
    }
    Tell(line);
  }
}

}  // namespace muster::cli
