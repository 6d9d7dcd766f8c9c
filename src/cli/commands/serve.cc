#include "cli/command.h"
#include "cli/hosting.h"
#include "cli/secrets.h"
#include "cli/signals.h"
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
  WaitForSignal(invocation.call().timeout.value_or(kForever));
  return kExitDone;
}

const Registered kServe(
    {.name = "serve",
     .summary = "Host the embedded master apart from any job",
     .options = {{"listen", "HOST:PORT", "The only address to listen on; port 0 is any", true}},
     .details =
         "Prints its URL, then serves until a signal or --timeout. All it holds is in memory.\n"
         "Every request but GET /healthy needs the token in --token-file or MUSTER_TOKEN or "
         "else,\n"
         "beyond loopback, in ~/.config/muster/token. Paddle's launcher needs --no-auth.",
     .run = Serve});

}  // namespace
}  // namespace muster::cli
