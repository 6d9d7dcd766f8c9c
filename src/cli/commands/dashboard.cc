#include <cstdlib>

#include "cli/command.h"
#include "cli/hosting.h"
#include "cli/secrets.h"
#include "cli/signals.h"
#include "connect/url.h"
#include "dashboard/server.h"
#include "embedded/token.h"

namespace muster::cli {
namespace {

std::optional<std::string> EmbeddedMasterIn(const Arguments& arguments) {
  if (arguments.Find("endpoints")) return std::nullopt;
  const char* variable = std::getenv("MUSTER_MASTER");
  const std::string url = arguments.Find("master").value_or(variable == nullptr ? "" : variable);
  const absl::StatusOr<StoreUrl> parsed = ParseStoreUrl(url);
  if (!parsed.ok() || parsed->scheme != StoreUrl::Scheme::kHttp) return std::nullopt;
  return url;
}

absl::StatusOr<dashboard::Source> SourceFor(Invocation& invocation, const std::string& token) {
  const std::optional<std::string> url = EmbeddedMasterIn(invocation.arguments());
  const auto connect = [url, token] { return Connect(*url, {.token = token}); };
  const absl::StatusOr<Store> store = url ? connect() : invocation.OpenStore();
  if (!store.ok()) return store.status();
  if (url) return dashboard::Source{.open = connect, .close_after_read = true};
  return dashboard::Source{.open = [store] { return absl::StatusOr<Store>(store); }};
}

absl::StatusOr<int> Dashboard(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  absl::StatusOr<std::string> token = TokenFromFlags(arguments);
  if (token.ok()) token = embedded::ChosenToken(*token);
  if (!token.ok()) return token.status();
  RaiseDescriptorLimit();
  const auto source = SourceFor(invocation, *token);
  if (!source.ok()) return source.status();
  const auto server = dashboard::Server::Start(
      *source,
      {.listen = arguments.Find("listen"), .token = *token, .no_auth = arguments.Flag("no-auth")});
  if (!server.ok()) return server.status();
  if (auto printed = Print((*server)->url() + "\n"); !printed.ok()) return printed;
  WaitForSignal(invocation.call().timeout.value_or(kForever));
  return kExitDone;
}

const Registered kDashboard(
    {.name = "dashboard",
     .summary = "Serve a read-only page of the store's jobs, and /metrics",
     .options = {{"listen", "HOST:PORT",
                  "Where to listen (default 127.0.0.1:9479); port 0 is any"}},
     .details =
         "Prints its URL, then serves until a signal or --timeout. Unless --no-auth is given,\n"
         "requests need the token in --token-file or MUSTER_TOKEN or else, beyond loopback, in\n"
         "~/.config/muster/token. A browser asks for it as the password, with any user name.",
     .run = Dashboard});

}  // namespace
}  // namespace muster::cli
