#include "launch/watch/process_tree.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "io/files.h"
#include "process/signal_safe.h"

namespace muster::launch {
namespace {

std::string ReadProc(pid_t pid, const std::string& file) {
  return core::ReadStart(absl::StrCat("/proc/", pid, "/", file), 16 << 10);
}

std::uint64_t NumberAfter(const std::string& text, const std::string& label, int base = 10) {
  const std::size_t at = text.find(label);
  return at == std::string::npos ? 0 : std::strtoull(&text[at + label.size()], nullptr, base);
}

std::int64_t Switches(const std::string& status) {
  return static_cast<std::int64_t>(NumberAfter(status, "\nvoluntary_ctxt_switches:") +
                                   NumberAfter(status, "\nnonvoluntary_ctxt_switches:"));
}

}  // namespace

std::vector<ProcessSample> SampleTree(pid_t guard) {
  std::vector<ProcessSample> tree;
  process::ForEachDescendantOf(guard, process::WalkOrder::kParentsFirst, [&](pid_t pid) {
    // After the name, which may hold anything, come the state and later four counts of ticks.
    const std::string stat = ReadProc(pid, "stat");
    const std::vector<std::string> fields = absl::StrSplit(stat.substr(stat.rfind(')') + 1), ' ');
    if (fields.size() < 16) return;
    std::int64_t ticks = 0;
    for (int field = 12; field < 16; ++field) ticks += std::atoll(fields[field].c_str());
    const std::string status = ReadProc(pid, "status"), io = ReadProc(pid, "io");
    tree.push_back(
        {pid, fields[1] == "T", Duration(ticks * 1'000 / sysconf(_SC_CLK_TCK)),
         static_cast<std::int64_t>(NumberAfter(io, "rchar:") + NumberAfter(io, "wchar:")),
         Switches(status), NumberAfter(status, "\nSigCgt:", 16)});
  });
  return tree;
}

std::int64_t WakeUps(pid_t pid, pid_t thread) {
  return Switches(ReadProc(pid, absl::StrCat("task/", thread, "/status")));
}

bool WaitsForChild(pid_t pid) { return ReadProc(pid, "wchan") == "do_wait"; }

bool IsPython(pid_t pid) {
  std::error_code error;
  const auto program = std::filesystem::read_symlink(absl::StrCat("/proc/", pid, "/exe"), error);
  return absl::StrContains(program.filename().string(), "python");
}

}  // namespace muster::launch
