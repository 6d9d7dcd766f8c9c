#include <condition_variable>
#include <mutex>

#include "cli/command.h"
#include "cli/exit_code.h"
#include "cli/hosting.h"
#include "cli/output.h"
#include "cli/secrets.h"
#include "core/loop.h"
#include "muster/http_server.h"

namespace muster::cli {
namespace {

absl::StatusOr<int> Serve(Invocation& invocation) {
  const absl::StatusOr<std::string> token = FindToken(invocation.arguments());
  if (!token.ok()) return token.status();
  RaiseDescriptorLimit();
  const auto server =
      HttpStoreServer::Start({.listen = invocation.arguments().Text("listen"), .token = *token});
  if (!server.ok()) return server.status();
  if (auto printed = Print(server->url() + "\n"); !printed.ok()) return printed;

  std::mutex mutex;
  std::unique_lock lock(mutex);
  const CallOptions& call = invocation.call();
  const core::TimePoint end =
      core::Later(std::chrono::steady_clock::now(), call.timeout.value_or(kForever));
  std::condition_variable_any().wait_until(lock, call.stop, end, [] { return false; });
  return kExitDone;
}

}  // namespace

Command ServeCommand() {
  return {
      .name = "serve",
      .summary = "Host the embedded master apart from any job",
      .options = {{"listen", "HOST:PORT", "The only address to listen on; port 0 is any", true}},
      .details =
          "Prints its URL, then serves until a signal or --timeout. All it holds is in memory.\n"
          "With MUSTER_TOKEN or --token-file, every request but GET /healthy needs that token.",
      .run = Serve};
}

}  // namespace muster::cli
