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

// From the last traceback on, with those that Python chains to it.
std::string LastError(const std::string& text) {
  constexpr const char* kTraceback = "Traceback (most recent call last)";
  constexpr std::size_t kLinkBytes = 120;  // Its sentence, and each line's prefix.
  std::size_t start = text.rfind(kTraceback);
  while (start != std::string::npos && start > 0) {
    const std::size_t from = start - std::min(start, kLinkBytes);
    if (!absl::StrContains(text.substr(from, start - from), "above exception")) break;
    start = text.rfind(kTraceback, start - 1);
  }
  return text.substr(start == std::string::npos ? 0 : start);
}

// PyTorch begins these as "[W1231 ..." or "[I socket.cpp", perhaps after "[rank0]:".
bool IsMereWarning(absl::string_view line) {
  if (absl::StartsWith(line, "[rank")) line.remove_prefix(line.find(':') + 1);
  return line.size() > 2 && line[0] == '[' && (line[1] == 'w' || line[1] == 'i') &&
         !absl::ascii_isalpha(line[2]);
}

}  // namespace

bool IsCausedByPeer(const ExitStatus& exit, const std::string& stderr_tail) {
  if (exit.signal != 0 && exit.signal != SIGABRT) return false;
  const std::string text = absl::AsciiStrToLower(LastError(stderr_tail));
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    const auto has = [&](const char* word) { return absl::StrContains(line, word); };
    const bool is_source = absl::StartsWith(line, "  ") || has("]:   ");
    if ((!is_source || has("what():")) && !IsMereWarning(line) &&
        std::any_of(std::begin(kLibraries), std::end(kLibraries), has) &&
        std::any_of(std::begin(kSymptoms), std::end(kSymptoms), has)) {
      return true;
    }
  }
  return false;
}

}  // namespace muster::launch
