#include <condition_variable>
#include <mutex>

#include "cli/command.h"
#include "cli/exit_code.h"
#include "cli/hosting.h"
#include "cli/output.h"
#include "cli/secrets.h"
#include "io/loop.h"
#include "muster/http_server.h"

namespace muster::cli {
namespace {

absl::StatusOr<int> Serve(Invocation& invocation) {
  const absl::StatusOr<std::string> token = TokenFromFlags(invocation.arguments());
  if (!token.ok()) return token.status();
  RaiseDescriptorLimit();
  const auto server = HttpStoreServer::Start({.listen = invocation.arguments().Text("listen"),
                                              .token = *token,
                                              .no_auth = invocation.arguments().Flag("no-auth")});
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
          "Every request but GET /healthy needs the token in --token-file or MUSTER_TOKEN or "
          "else,\n"
          "beyond loopback, in ~/.config/muster/token. Paddle's launcher needs --no-auth.",
      .run = Serve};
}

}  // namespace muster::cli
