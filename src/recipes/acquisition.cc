#include "recipes/acquisition.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "base/log.h"
#include "base/status.h"
#include "recipes/waiting.h"
#include "store/access.h"

namespace muster::recipes {
namespace {

// A caller that is about to exit would otherwise leave its key in others' way for a TTL.
constexpr Duration kWithdrawalGrace{1'000};

}  // namespace

core::Pending Acquisition::Run(std::unique_ptr<Acquisition> acquisition, const HoldOptions& options,
                               Handler done) {
  Acquisition& self = *acquisition;
  self.ttl_ = options.ttl;
  self.done_ = std::move(done);
  if (options.session != nullptr) {
    self.session_ = core::Access::LeaseOf(*options.session);
    self.request_ = self.client_.loop().Soon([&self, stop = options.call.stop] {
      stop.stop_requested() ? self.Withdraw(core::StoppedError()) : self.JoinSession();
    });
  } else {
    // The grant comes first, so that at a shared deadline its fuller error is the one reported.
    self.Grant(self.first_client_, options.call);
  }
  self.limit_ = LimitWait(
      self.client_.connection(), options.call, [&self] { return self.Awaited(); },
      [&self](const absl::Status& why) { self.Withdraw(why); });
  return core::Pending([acquisition = std::move(acquisition)] {});
}

void Acquisition::Grant(const core::Client& client, const CallOptions& call) {
  request_ =
      client.Grant({.ttl = ttl_}, call, [this](const absl::StatusOr<core::GrantedLease>& granted) {
        if (!granted.ok()) return Withdraw(core::WithContext(granted.status(), Awaited()));
        Begin(std::make_unique<LeasedKey>(first_client_, *granted));
      });
}

void Acquisition::JoinSession() {
  if (client_.connection().closed()) return Withdraw(core::ClosedError());
  if (!session_ || &session_->connection() != &client_.connection()) {
    return Withdraw(
        absl::InvalidArgumentError(Awaited() + ": the session is not of this connection"));
  }
  if (session_->state() == Session::State::kLost) {
    return Withdraw(core::LeaseLostError(Awaited() + ": the session has ended"));
  }
  Begin(std::make_unique<LeasedKey>(first_client_, session_));
}

void Acquisition::Begin(std::unique_ptr<LeasedKey> leased_key) {
  leased_key_ = std::move(leased_key);
  changes_ = leased_key_->OnChange([this](Session::State state) {
    if (state == Session::State::kLost) return StartAgain(leased_key_->why_lost());
    if (won_) Win();
  });
  Contend();
}

void Acquisition::Win() {
  Halt();
  won_ = true;
  // A lease in doubt may already be gone, so the next refresh decides.
  if (leased_key_->state() != Session::State::kAlive) return;
  changes_.Cancel();
  limit_.Cancel();
  std::exchange(done_, nullptr)(std::move(leased_key_));
}

void Acquisition::Fail(const absl::Status& why) {
  if (IsLeaseLost(why) || IsStoreReset(why) || IsOutcomeUnknown(why)) return StartAgain(why);
  Withdraw(why);
}

void Acquisition::StartAgain(const absl::Status& why) {
  if (client_.connection().closed()) return Withdraw(core::ClosedError());
  if (session_ && session_->state() == Session::State::kLost) return JoinSession();
  core::Log(LogLevel::kWarning, absl::StrCat("asking again for ", Awaited(), ": ", why.message()));
  Halt();
  won_ = false;
  changes_.Cancel();
  leased_key_.reset();
  session_ ? JoinSession() : Grant(client_, {});
}

void Acquisition::Withdraw(const absl::Status& why) {
  auto finish = [this, why](const absl::StatusOr<core::Nothing>& /*revoked*/) {
    std::exchange(done_, nullptr)(why);
  };
  Halt();
  changes_.Cancel();
  limit_.Cancel();
  request_.Cancel();
  if (!leased_key_ || IsDown(client_.connection())) {
    leased_key_.reset();
    return finish(core::Nothing{});
  }
  request_ = leased_key_->Release({.timeout = kWithdrawalGrace}, std::move(finish));
}

const KeyValue* Found(const TxnResult& result, std::size_t step) {
  if (step >= result.results.size() || result.results[step].kvs.empty()) return nullptr;
  return &result.results[step].kvs.front();
}

}  // namespace muster::recipes
