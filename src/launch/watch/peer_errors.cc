#include "launch/watch/peer_errors.h"

#include <algorithm>
#include <csignal>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace muster::launch {
namespace {

// A line must have one of each, so that a download that is cut off does not count. NCCL's other
// errors, such as ncclUnhandledCudaError, are the node's own.
constexpr const char* kLibraries[] = {"gloo",     "nccl",           "c10d",          "tcpstore",
                                      "distnetw", "diststoreerror", "distbackenderr"};
constexpr const char* kSymptoms[] = {
    "closed by peer",   "reset by peer", "broken pipe",     "connection refused",
    "timed out",        "timeout",       "remote process",  "ncclremoteerror",
    "failed to recv",   "socket closed", "connectfullmesh", "connection was likely closed",
    "connection closed"};

}  // namespace

bool IsCausedByPeer(const ExitStatus& exit, const std::string& stderr_tail) {
  if (exit.signal != 0 && exit.signal != SIGABRT) return false;
  // Only the last error counts, and not the source lines that a traceback quotes.
  const std::size_t last = stderr_tail.rfind("Traceback (most recent call last)");
  const std::string text =
      absl::AsciiStrToLower(stderr_tail.substr(last == std::string::npos ? 0 : last));
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    const auto has = [&](const char* word) { return absl::StrContains(line, word); };
    const bool is_source = absl::StartsWith(line, "  ") || has("]:   ");
    if ((!is_source || has("what():")) &&
        std::any_of(std::begin(kLibraries), std::end(kLibraries), has) &&
        std::any_of(std::begin(kSymptoms), std::end(kSymptoms), has)) {
      return true;
    }
  }
  return false;
}

}  // namespace muster::launch
