#include <fcntl.h>
#include <unistd.h>

#include <string>
#include <utility>
#include <vector>

#include "base/status.h"
#include "cli/command.h"
#include "cli/exit_code.h"
#include "cli/help.h"
#include "cli/output.h"
#include "cli/parser.h"
#include "cli/secrets.h"
#include "cli/signals.h"
#include "etcd/grpc_log.h"
#include "muster/log.h"
#include "muster/version.h"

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

absl::StatusOr<int> Dispatch(const std::vector<std::string>& words, const std::stop_token& stop) {
  std::vector<Command> commands;
  for (const auto& entry : Commands()) commands.push_back(entry.second);
  absl::StatusOr<CommandLine> line = ParseCommandLine(words, commands);
  if (!line.ok()) return line.status();
  if (line->action == CommandLine::Action::kVersion) {
    return Print("muster " + std::string(Version()) + "\n");
  }
  if (line->action == CommandLine::Action::kHelp) {
    return Print(line->command != nullptr ? CommandHelp(*line->command) : GeneralHelp(commands));
  }
  if (auto typed = CheckNoPasswordAsValue(words, line->arguments); !typed.ok()) return typed;
  absl::StatusOr<Invocation> invocation = Invocation::Create(std::move(line->arguments), stop);
  if (!invocation.ok()) return invocation.status();
  absl::StatusOr<int> result = line->command->run(*invocation);
  invocation->CloseStore(result.ok() ? *result : ExitCodeFor(result.status()));
  return result;
}

int Main(const std::vector<std::string>& words) {
  etcd::SilenceGrpcLog();
  const StopOnSignal stop;
  const absl::StatusOr<int> result = Dispatch(words, stop.token());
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
