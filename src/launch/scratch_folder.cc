#include "launch/scratch_folder.h"

#include <cstdlib>
#include <string_view>

#include "io/files.h"
#include "process/signal_safe.h"

namespace muster::launch {
namespace {

constexpr std::size_t kLongestParent = 75;  // A socket's path has 107 bytes at most.

constexpr std::string_view kSiteCustomize =
#include "sitecustomize.py.inc"
    ;
constexpr std::string_view kProbe =
#include "_muster_probe.py.inc"
    ;
constexpr std::string_view kStandby =
#include "_muster_standby.py.inc"
    ;

}  // namespace

ScratchFolder::ScratchFolder() {
  for (const char* parent : {static_cast<const char*>(std::getenv("TMPDIR")), "/tmp", "/dev/shm"}) {
    std::string path = parent != nullptr ? parent : "";
    if (!path.starts_with('/') || path.size() > kLongestParent) continue;
    path += "/muster-XXXXXX";
    if (path.find(':') != std::string::npos || mkdtemp(path.data()) == nullptr) continue;
    path_ = path;
    break;
  }
}

ScratchFolder::~ScratchFolder() {
  if (!path_.empty()) process::RemoveTree(path_.c_str());
}

bool ScratchFolder::AddPython(bool probe, Environment& env) const {
  const std::string folder = path_ + "/python";
  const auto add = [&](const char* name, std::string_view text) {
    const absl::Status written = core::WriteNewFile(folder + name, text);
    return written.ok() || absl::IsAlreadyExists(written);
  };
  if (path_.empty() || (probe && !add("/_muster_probe.py", kProbe)) ||
      !add("/_muster_standby.py", kStandby) || !add("/sitecustomize.py", kSiteCustomize)) {
    return false;
  }
  std::string& path = env["PYTHONPATH"];
  path = path.empty() ? folder : folder + ":" + path;
  return true;
}

}  // namespace muster::launch
