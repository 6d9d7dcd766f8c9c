#include <fcntl.h>
#include <unistd.h>

#include <string>
#include <vector>

#include "base/status.h"
#include "cli/command.h"
#include "cli/secrets.h"
#include "cli/signals.h"
#include "etcd/grpc_log.h"
#include "muster/log.h"
#include "process/orphans.h"

namespace muster::cli {
namespace {

// If a standard stream is closed, this keeps a socket from taking its number. The stand-in is
// opened for the other direction, so that using the stream still fails.
__attribute__((no_sanitize("address", "thread", "undefined"))) void ReserveStandardStreams() {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

// main would be too late: gRPC opens a descriptor while it is being loaded.
[[gnu::used,
  gnu::section(".preinit_array")]] void (*const kBeforeLibraries)() = ReserveStandardStreams;

int Main(const std::vector<std::string>& words) {
  etcd::SilenceGrpcLog();
  process::AdoptOrphans();
  const absl::Status ready = StopOnSignals();
  const absl::StatusOr<int> result = ready.ok() ? Dispatch(words) : ready;
  FlushLog();
  if (result.ok()) return *result;
  const int code = ExitCodeFor(result.status());
  if (code != kExitBrokenPipe) Tell(core::MessageOf(result.status()));
  return code;
}

}  // namespace
}  // namespace muster::cli

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  muster::cli::HidePasswords({argv, argv + argc});
  return muster::cli::Main(words);
}
