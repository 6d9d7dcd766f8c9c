// What muster says while it works: retries, failovers and lost leases. Never values or secrets.
// These are thread-safe, and cannot fail.
#pragma once

#include <functional>
#include <string_view>

#include "muster/language.h"

namespace muster {

enum class LogLevel { kDebug, kInfo, kWarning, kError, kOff };

using LogSink = std::function<void(LogLevel level, std::string_view message)>;

// Replaces the sink for the process; an empty one restores the default, which writes to stderr.
// The sink runs on a thread of its own, one line at a time, and must not throw. If it falls far
// behind, lines are dropped: it never delays a call or a heartbeat. On return the old sink is no
// longer in use. It may run while the process exits, so replace it before destroying what it uses.
// The program's own spdlog is left alone. While no thread can be started, lines go to stderr.
void SetLogSink(LogSink sink);

// The lowest level that is logged; kInfo at first.
void SetLogLevel(LogLevel level);

// Waits, for a second at most, until the sink has had every line logged so far.
void FlushLog();

}  // namespace muster
