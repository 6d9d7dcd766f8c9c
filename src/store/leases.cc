// Client's lease calls.
#include <algorithm>
#include <memory>
#include <type_traits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/log.h"
#include "base/status.h"
#include "base/text.h"
#include "store/client.h"
#include "store/connection.h"
#include "store/keys.h"
#include "store/retry.h"

namespace muster::core {
namespace {

constexpr std::chrono::seconds kLongestTtl{9'000'000'000};  // etcd's limit.

// Other clients may choose negative ids.
absl::Status CheckLease(LeaseId id) {
  return id != LeaseId::kNone ? absl::OkStatus() : absl::InvalidArgumentError("no lease has id 0");
}

Reply<Lease> Stamped(TimePoint asked, Reply<GrantedLease> reply) {
  return [asked, reply = std::move(reply)](Outcome<Lease> outcome) mutable {
    if (auto* lease = std::get_if<Lease>(&outcome)) {
      return std::move(reply)(GrantedLease{*lease, asked});
    }
    std::move(reply)(std::move(*std::get_if<Failure>(&outcome)));
  };
}

// One attempt to grant a chosen id. If the id exists and an earlier attempt may have made it, that
// one worked, and a refresh tells its TTL.
Pending TryGrant(Connection& connection, Lease wanted, const Attempt& attempt, bool maybe_ours,
                 Reply<GrantedLease> reply) {
  Backend& backend = connection.backend();
  auto step = std::make_unique<Pending>();
  Reply<Lease> stamped = Stamped(connection.loop().Now(), std::move(reply));
  *step = backend.Grant(
      wanted, attempt,
      [&backend, &step = *step, id = wanted.id, attempt, maybe_ours,
       reply = std::move(stamped)](Outcome<Lease> outcome) mutable {
        const auto* failure = std::get_if<Failure>(&outcome);
        if (failure == nullptr || !maybe_ours || !absl::IsAlreadyExists(failure->status)) {
          return std::move(reply)(std::move(outcome));
        }
        step = backend.Refresh(id, attempt, [reply = std::move(reply)](Outcome<Lease> ttl) mutable {
          auto* lost = std::get_if<Failure>(&ttl);
          if (lost != nullptr && IsLeaseLost(lost->status)) {
            lost->retry = Failure::Retry::kAfterPause;
          }
          std::move(reply)(std::move(ttl));
        });
      });
  return Pending([step = std::move(step)] {});
}

// Each attempt has an id of its own. With one id for all, an attempt that lands late could bring
// the lease back after it was revoked, and a late put could then attach a key to it.
Pending TryFreshGrant(Connection& connection, std::chrono::seconds ttl, const Attempt& attempt,
                      Reply<GrantedLease> reply) {
  const Lease wanted{RandomLeaseId(connection.loop()), ttl};
  return connection.backend().Grant(
      wanted, attempt,
      [&connection, wanted,
       reply = Stamped(connection.loop().Now(), std::move(reply))](Outcome<Lease> outcome) mutable {
        const auto* failure = std::get_if<Failure>(&outcome);
        if (failure != nullptr && failure->maybe_applied) {
          Client(connection, {}, {}).RevokeInBackground(wanted.id, {.timeout = wanted.ttl});
        }
        std::move(reply)(std::move(outcome));
      });
}

class LeaseKeeper final : private KeptLeases::Keeper {
 public:
  LeaseKeeper(const Client& client, const GrantedLease& granted, Client::LeaseHandler handler,
              Client::RenewalHandler on_renewal)
      // Whatever suits the application's calls, a lease needs several tries within its TTL.
      : client_(client.Persistent(
            {.retry = RetryPolicy{.max_backoff = std::min(Duration(granted.lease.ttl) / 10,
                                                          RetryPolicy().max_backoff)}})),
        id_(granted.lease.id),
        handler_(std::make_shared<Client::LeaseHandler>(std::move(handler))),
        on_renewal_(std::move(on_renewal)) {
    listed_ = client_.connection().kept_leases().Add(id_, *this);
    close_ = client_.connection().OnClose([this] { Lose(); });
    Schedule(granted);
  }

 private:
  void Schedule(const GrantedLease& granted) {
    Loop& loop = client_.loop();
    const Duration ttl = granted.lease.ttl;
    refresh_ = loop.At(Later(granted.asked, ttl / 3), [this] { RefreshNow(); });
    doubt_ = loop.At(granted.deadline(), [this, ttl] {
      if (state_ == Session::State::kAlive) {
        Log(LogLevel::kWarning, absl::StrCat(Describe(id_), " is in doubt: no refresh has been ",
                                             "acknowledged for ", FormatDuration(ttl)));
      }
      Become(Session::State::kInDoubt);
    });
  }

  void RefreshNow() override {
    if (std::exchange(refreshing_, true)) return;
    refresh_ = client_.Refresh(id_, {}, [this](const absl::StatusOr<GrantedLease>& granted) {
      refreshing_ = false;
      if (granted.ok()) {
        Schedule(*granted);
        if (on_renewal_) on_renewal_(granted->deadline());
        if (client_.loop().Now() < granted->deadline()) Become(Session::State::kAlive);
      } else if (IsLeaseLost(granted.status()) || IsStoreReset(granted.status())) {
        Log(LogLevel::kWarning, Describe(id_) + " is lost: the store no longer has it");
        Lose();
      } else {
        // Only the store can say that a lease is gone, so even a refused login is tried again.
        client_.connection().retry_log().Log(client_.loop().Now(), LogLevel::kError,
                                             MessageOf(granted.status()));
        refresh_ = client_.loop().After(client_.policy().max_backoff, [this] { RefreshNow(); });
      }
    });
  }

  void Lose() override {
    listed_.Cancel();
    refresh_.Cancel();
    doubt_.Cancel();
    close_.Cancel();
    Become(Session::State::kLost);
  }

  void Become(Session::State state) {
    if (std::exchange(state_, state) == state) return;
    const auto handler = handler_;  // It may destroy this.
    (*handler)(state);
  }

  Client client_;
  LeaseId id_;
  std::shared_ptr<Client::LeaseHandler> handler_;
  Client::RenewalHandler on_renewal_;
  Session::State state_ = Session::State::kAlive;
  bool refreshing_ = false;
  Pending listed_;
  Pending refresh_;
  Pending doubt_;
  Pending close_;
};

// Tells the lease's keeper if the answer is that it is gone; last, since the keeper's owner may own
// the call too.
template <class T>
Done<T> TellingKeeper(Connection& connection, LeaseId id, Done<T> done) {
  return [&connection, id, done = std::move(done)](absl::StatusOr<T> result) mutable {
    constexpr bool kRevoking = std::is_same_v<T, Nothing>;
    const bool gone = result.ok() ? kRevoking : IsLeaseLost(result.status());
    KeptLeases& leases = connection.kept_leases();
    const LeaseId lease = id;  // `done` may destroy this closure.
    std::move(done)(std::move(result));
    if (gone) leases.TellGone(lease);
  };
}

}  // namespace

LeaseId RandomLeaseId(Loop& loop) { return static_cast<LeaseId>(loop.Random() >> 1 | 1); }

Pending Client::Grant(Lease wanted, const CallOptions& call, Done<GrantedLease> done) const {
  const bool chosen = wanted.id != LeaseId::kNone;
  absl::Status check;
  if (wanted.id < LeaseId::kNone) check = absl::InvalidArgumentError("a lease id must be positive");
  if (wanted.ttl.count() <= 0 || wanted.ttl > kLongestTtl) {
    check = absl::InvalidArgumentError(absl::StrCat("a TTL of ", wanted.ttl.count(),
                                                    "s is not within 1 to ", kLongestTtl.count()));
  }
  return Repeat<GrantedLease>(
      *this, call, chosen ? "GrantLease for " + Describe(wanted.id) : "GrantLease",
      [connection = connection_, wanted, chosen](const Attempt& attempt, bool maybe_applied,
                                                 Reply<GrantedLease> reply) {
        if (chosen) return TryGrant(*connection, wanted, attempt, maybe_applied, std::move(reply));
        return TryFreshGrant(*connection, wanted.ttl, attempt, std::move(reply));
      },
      std::move(done), std::move(check));
}

Pending Client::Refresh(LeaseId id, const CallOptions& call, Done<GrantedLease> done) const {
  return Repeat<GrantedLease>(
      *this, call, "Refresh of " + Describe(id),
      [connection = connection_, id](const Attempt& attempt, bool, Reply<GrantedLease> reply) {
        return connection->backend().Refresh(id, attempt,
                                             Stamped(connection->loop().Now(), std::move(reply)));
      },
      TellingKeeper(*connection_, id, std::move(done)), CheckLease(id));
}

Pending Client::Revoke(LeaseId id, const CallOptions& call, Done<Nothing> done) const {
  return Repeat<Nothing>(
      *this, call, "Revoke of " + Describe(id),
      [connection = connection_, id](const Attempt& attempt, bool, Reply<Nothing> reply) {
        return connection->backend().Revoke(
            id, attempt, [reply = std::move(reply)](Outcome<Nothing> outcome) mutable {
              const auto* failure = std::get_if<Failure>(&outcome);
              if (failure != nullptr && IsLeaseLost(failure->status)) outcome = Nothing{};
              std::move(reply)(std::move(outcome));
            });
      },
      TellingKeeper(*connection_, id, std::move(done)), CheckLease(id), Effect::kWrite);
}

void Client::RevokeInBackground(LeaseId id, const CallOptions& call) const {
  connection_->Adopt([&](Task release) {
    return Revoke(
        id, call,
        [release = std::move(release)](const absl::StatusOr<Nothing>& /*either*/) mutable {
          std::exchange(release, nullptr)();
        });
  });
}

Pending Client::TimeToLive(LeaseId id, bool keys, const CallOptions& call,
                           Done<LeaseInfo> done) const {
  return Repeat<LeaseInfo>(
      *this, call, "TimeToLive of " + Describe(id),
      [connection = connection_, id, keys](const Attempt& attempt, bool, Reply<LeaseInfo> reply) {
        return connection->backend().TimeToLive(id, keys, attempt, std::move(reply));
      },
      [view = view_, done = TellingKeeper(*connection_, id, std::move(done))](
          absl::StatusOr<LeaseInfo> info) mutable {
        if (info.ok()) {
          std::erase_if(info->keys,
                        [&](const std::string& key) { return !key.starts_with(view.prefix()); });
          for (std::string& key : info->keys) view.FromStore(key);
          std::sort(info->keys.begin(), info->keys.end());
        }
        std::move(done)(std::move(info));
      },
      CheckLease(id));
}

Pending Client::ListLeases(const CallOptions& call, Done<std::vector<LeaseId>> done) const {
  using Ids = std::vector<LeaseId>;
  return Repeat<Ids>(
      *this, call, "ListLeases",
      [connection = connection_](const Attempt& attempt, bool, Reply<Ids> reply) {
        return connection->backend().ListLeases(connection->loop(), attempt, std::move(reply));
      },
      [done = std::move(done)](absl::StatusOr<Ids> ids) mutable {
        if (ids.ok()) std::sort(ids->begin(), ids->end());
        std::move(done)(std::move(ids));
      });
}

Pending Client::KeepAlive(const GrantedLease& granted, LeaseHandler handler,
                          RenewalHandler on_renewal) const {
  return Pending([keeper = std::make_unique<LeaseKeeper>(*this, granted, std::move(handler),
                                                         std::move(on_renewal))] {});
}

}  // namespace muster::core
