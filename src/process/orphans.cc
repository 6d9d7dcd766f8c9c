#include "process/orphans.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <set>
#include <sstream>
#include <thread>

#include "base/task.h"
#include "io/files.h"

namespace muster::process {
namespace {

constexpr Duration kLimit{2'000}, kPause{1};

// A shell that execs this program passes on its children, such as a tee.
std::atomic<const std::set<pid_t>*> inherited = nullptr;

// Orphans go to the main thread.
std::set<pid_t> ChildrenOfMain() {
  std::istringstream list(
      core::ReadStart("/proc/self/task/" + std::to_string(getpid()) + "/children", 1 << 20));
  std::set<pid_t> children;
  for (pid_t pid = 0; list >> pid;) children.insert(pid);
  return children;
}

}  // namespace

void AdoptOrphans() {
  static const std::set<pid_t> kAtStart = ChildrenOfMain();
  if (prctl(PR_SET_CHILD_SUBREAPER, 1) == 0) inherited = &kAtStart;
}

void KillOrphans() {
  const core::TimePoint end = std::chrono::steady_clock::now() + kLimit;
  // Each one that dies leaves its own children to this process.
  for (bool any = inherited != nullptr; any && std::chrono::steady_clock::now() < end;) {
    any = false;
    for (const pid_t child : ChildrenOfMain()) {
      if (inherited.load()->contains(child)) continue;
      any = true;
      if (waitpid(child, nullptr, WNOHANG) == 0) kill(child, SIGKILL);
    }
    if (any) std::this_thread::sleep_for(kPause);
  }
}

}  // namespace muster::process
