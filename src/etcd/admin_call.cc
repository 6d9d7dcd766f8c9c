#include "etcd/admin_call.h"

#include <algorithm>

#include "base/text.h"
#include "etcd/classify.h"

namespace muster::etcd {

core::Pending AfterCatchingUp(
    RpcClient& rpc, const core::Attempt& attempt,
    absl::AnyInvocable<core::Pending(std::optional<core::Failure>)> next) {
  auto step = std::make_unique<core::Pending>();
  *step = rpc.Call<wire::RangeResponse>(
      {Method::kRange, std::make_shared<wire::RangeRequest>(ProbingRead()), attempt},
      [&step = *step, next = std::move(next)](core::Outcome<wire::RangeResponse> outcome) mutable {
        // A member catches up before it looks at the user's rights.
        auto* failure = std::get_if<core::Failure>(&outcome);
        const bool caught_up = failure == nullptr || Classify(failure->status) == Fault::kDenied;
        step = next(caught_up ? std::nullopt : std::optional(std::move(*failure)));
      });
  return core::Pending([step = std::move(step)] {});
}

AdminCall::AdminCall(const Store& store, std::string name, const CallOptions& options)
    : store_(store), name_(std::move(name)), options_(options) {}

CallOptions AdminCall::Left() const {
  const RetryPolicy policy = options_.retry.value_or(core::Access::ClientOf(store_).policy());
  const Duration whole = options_.timeout.value_or(policy.total_timeout);
  CallOptions left = options_;
  left.timeout = whole == kForever || whole <= Duration::zero()
                     ? whole
                     : whole - core::Elapsed(started_, std::chrono::steady_clock::now());
  return left;
}

absl::StatusOr<Dialling> AdminCall::CurrentDialling() const {
  const core::Connection& connection = *core::Access::ConnectionOf(store_);
  if (connection.forked()) return core::ForkedError();
  Dialling dialling;
  connection.loop().Run([&] { dialling = BackendOf(connection).rpc().router().dialling(); });
  return dialling;
}

absl::StatusOr<Endpoint> AdminCall::ParseEndpoint(std::string_view text) const {
  const absl::StatusOr<Dialling> dialling = CurrentDialling();
  if (!dialling.ok()) return dialling.status();
  const bool tls = std::any_of(dialling->endpoints.begin(), dialling->endpoints.end(),
                               [](const Endpoint& known) { return known.tls; });
  const auto parsed = ParseEndpoints({std::string(text)}, tls);
  // Not under the call's name, which quotes `text`: that may hold a password.
  if (!parsed.ok()) return parsed.status();
  if (parsed->endpoints.size() == 1 && !parsed->endpoints[0].IsSrv()) return parsed->endpoints[0];
  return Refuse(absl::InvalidArgumentError("give the endpoint of one member"));
}

absl::Status AdminCall::Change(Look is_done, const absl::Status& if_done_before,
                               absl::FunctionRef<absl::Status()> write) const {
  const absl::StatusOr<bool> before = is_done();
  if (!before.ok()) return Refuse(before.status());
  if (*before) return Refuse(if_done_before);
  absl::Status written = write();
  if (IsOutcomeUnknown(written) && is_done().value_or(false)) return absl::OkStatus();
  return written;
}

}  // namespace muster::etcd
