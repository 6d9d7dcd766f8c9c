#include "launch/output/worker_stream.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

namespace muster::launch {
namespace {

constexpr std::size_t kTailBytes = 4'096;
constexpr std::size_t kMaxLineBytes = 1 << 20;

bool IsBehind(const Route& route) { return route.destination && route.writer->full(); }

}  // namespace

WorkerStream::WorkerStream(core::Fd pipe, Route console, std::optional<std::string> prefix,
                           Route file, bool interactive)
    : pipe_(std::move(pipe)),
      console_(std::move(console)),
      file_(std::move(file)),
      prefix_(std::move(prefix)),
      on_terminal_(console_.destination && isatty(console_.destination->fd.get()) != 0),
      interactive_(interactive && on_terminal_) {}

WorkerStream::~WorkerStream() {
  ReadAvailable();
  if (line_.empty() && !prefixed_) return;
  std::string last;
  EndLine('\n', last);
  console_.writer->Write(console_.destination, std::move(last));
}

bool WorkerStream::held_up() const { return IsBehind(console_) || IsBehind(file_); }

void WorkerStream::AddTo(core::PollSet& set) {
  if (!pipe_ || held_up()) return;
  set.Add(pipe_.get(), POLLIN, [this] {
    if (!ReadAvailable()) pipe_ = core::Fd();  // Ready and empty: all its writers have closed it.
  });
}

bool WorkerStream::ReadAvailable() {
  int available = 0;
  if (ioctl(pipe_.get(), FIONREAD, &available) != 0 || available <= 0) return false;
  std::string bytes(available, '\0');
  bytes.resize(std::max<ssize_t>(read(pipe_.get(), bytes.data(), bytes.size()), 0));
  // One byte more shows whether the tail's first line is whole.
  tail_.append(bytes, bytes.size() - std::min(bytes.size(), kTailBytes + 1));
  tail_.erase(0, tail_.size() - std::min(tail_.size(), kTailBytes + 1));
  if (file_.destination) file_.writer->Write(file_.destination, bytes);
  if (console_.destination) {
    console_.writer->Write(console_.destination, prefix_ ? TakeLines(bytes) : std::move(bytes));
  }
  return true;
}

std::string WorkerStream::Tail() {
  ReadAvailable();
  return std::string(core::LastLines(tail_, kTailBytes));
}

void WorkerStream::EndLine(char ending, std::string& lines) {
  if (!std::exchange(prefixed_, false)) lines.append(*prefix_);
  lines.append(line_).push_back(ending);
  line_.clear();
}

std::string WorkerStream::TakeLines(std::string_view bytes) {
  std::string lines;
  for (const char c : bytes) {
    // A progress bar ends its lines with a carriage return alone.
    if (std::exchange(after_return_, c == '\r') && c != '\n' && (prefixed_ || !line_.empty())) {
      EndLine(on_terminal_ ? '\r' : '\n', lines);
    }
    if (c == '\n' || line_.size() == kMaxLineBytes) EndLine('\n', lines);
    if (c != '\n' && c != '\r') line_.push_back(c);
  }
  if (interactive_ && !line_.empty()) {
    if (!std::exchange(prefixed_, true)) lines.append(*prefix_);
    lines.append(std::exchange(line_, ""));
  }
  return lines;
}

}  // namespace muster::launch
