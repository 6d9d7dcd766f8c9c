#include "base/log.h"

// The program may have another spdlog or fmt, or these with other settings, whose symbols the
// linker would take for ours. So this file compiles its own copy, under other names.
#undef SPDLOG_COMPILED_LIB
#undef SPDLOG_SHARED_LIB
#undef FMT_SHARED
#ifndef FMT_HEADER_ONLY
#define FMT_HEADER_ONLY
#endif
#define spdlog muster_spdlog  // NOLINT(readability-identifier-naming)
#define fmt muster_fmt        // NOLINT(readability-identifier-naming)

#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/fd.h"
#include "base/terminal.h"
#include "base/worker.h"

namespace muster {
namespace {

constexpr std::size_t kMaxBacklog = 1024;
constexpr Duration kFlushLimit{1'000};

// LogLevel is in spdlog's order, less "trace".
spdlog::level::level_enum ToSpdlog(LogLevel level) {
  return static_cast<spdlog::level::level_enum>(static_cast<int>(level) + 1);
}

class FunctionSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
 public:
  explicit FunctionSink(LogSink sink) : sink_(std::move(sink)) {}

 private:
  void sink_it_(const spdlog::details::log_msg& line) override {
    sink_(static_cast<LogLevel>(line.level - 1), {line.payload.data(), line.payload.size()});
  }
  void flush_() override {}

  LogSink sink_;
};

// Not through stdio: blocked on a full pipe, it would hold the lock that exit needs.
class StderrSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
  void sink_it_(const spdlog::details::log_msg& line) override {
    spdlog::memory_buf_t text;
    formatter_->format(line, text);
    core::WriteAll(STDERR_FILENO, {text.data(), text.size()});
  }
  void flush_() override {}
};

std::shared_ptr<spdlog::logger> MakeLogger(LogSink sink) {
  spdlog::sink_ptr target;
  if (sink) {
    target = std::make_shared<FunctionSink>(std::move(sink));
  } else {
    target = std::make_shared<StderrSink>();
  }
  auto logger = std::make_shared<spdlog::logger>("muster", std::move(target));
  logger->set_pattern("%Y-%m-%d %H:%M:%S.%e muster %l: %v");
  logger->set_level(spdlog::level::debug);
  return logger;
}

struct LogState {
  const pid_t pid = getpid();
  std::recursive_mutex mutex;  // Held while the sink runs, which may replace itself.
  std::shared_ptr<spdlog::logger> logger = MakeLogger(nullptr);
  core::Worker writer{"muster-log"};
};

std::atomic<LogLevel> lowest_level{LogLevel::kInfo};

// Never destroyed, so that logging works while the process exits. Null in a forked child.
LogState* State() {
  static LogState* const state = [] {
    auto* created = new LogState();
    std::atexit(FlushLog);
    return created;
  }();
  return state->pid == getpid() ? state : nullptr;
}

}  // namespace

void SetLogSink(LogSink sink) {
  LogState* state = State();
  if (state == nullptr) return;
  FlushLog();
  auto logger = MakeLogger(std::move(sink));
  const std::lock_guard lock(state->mutex);
  state->logger.swap(logger);
}

void SetLogLevel(LogLevel level) { lowest_level = level; }

void FlushLog() {
  if (LogState* state = State()) state->writer.Flush(kFlushLimit);
}

namespace core {

void Log(LogLevel level, std::string message) {
  if (level < lowest_level) return;
  LogState* state = State();
  if (state == nullptr || state->writer.backlog() >= kMaxBacklog) return;
  message = Harmless(message);
  // A user's sink cannot run on the caller's thread, which may hold any lock.
  if (!state->writer.Start().ok()) return MakeLogger(nullptr)->log(ToSpdlog(level), message);
  state->writer.Post([state, level, when = spdlog::log_clock::now(), line = std::move(message)] {
    const std::lock_guard lock(state->mutex);
    const std::shared_ptr<spdlog::logger> logger = state->logger;
    logger->log(when, {}, ToSpdlog(level), line);
  });
}

void LogThrottle::Log(TimePoint now, LogLevel level, std::string message) {
  constexpr Duration kFirstGap{1'000};
  constexpr Duration kLongestGap{30'000};
  const Duration quiet = last_ ? Elapsed(*last_, now) : kForever;
  if (quiet < gap_) {
    ++skipped_;
    return;
  }
  gap_ = quiet > 2 * kLongestGap ? kFirstGap : std::min(2 * gap_, kLongestGap);
  last_ = now;
  if (const int skipped = std::exchange(skipped_, 0); skipped > 0) {
    absl::StrAppend(&message, " (", skipped, " more not shown)");
  }
  core::Log(level, std::move(message));
}

}  // namespace core
}  // namespace muster
