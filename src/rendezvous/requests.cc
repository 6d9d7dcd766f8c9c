#include "rendezvous/requests.h"

#include "muster/errors.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/protocol/errors.h"
#include "rendezvous/steps.h"

namespace muster::rendezvous {
namespace {

// Starts one kind of request, whose result becomes a Reply.
struct Starter {
  template <class Write>  // A Txn or an Ending.
  core::Pending operator()(Write write) {
    return Send(client, std::move(write), call,
                Mapping<TxnResult>(std::move(done),
                                   [](TxnResult txn) { return Reply{.txn = std::move(txn)}; }));
  }
  core::Pending operator()(request::Timer timer) {
    return client.loop().At(timer.at,
                            [done = std::move(done)]() mutable { std::move(done)(Reply()); });
  }
  core::Pending operator()(request::Grant grant) {
    return client.Grant({.ttl = grant.ttl}, call,
                        Mapping<core::GrantedLease>(std::move(done), [](const auto& granted) {
                          return Reply{.lease = {.lease = granted.lease}};
                        }));
  }
  core::Pending operator()(request::Revoke revoke) {
    return client.Revoke(revoke.lease, call,
                         Mapping<core::Nothing>(std::move(done), [](auto) { return Reply(); }));
  }
  core::Pending operator()(request::TimeToLive ask) {
    return client.TimeToLive(ask.lease, /*keys=*/false, call,
                             Mapping<LeaseInfo>(std::move(done), [](LeaseInfo info) {
                               return Reply{.lease = std::move(info)};
                             }));
  }
  core::Pending operator()(request::ReadRoster read) {
    return ReadRoster(client, read.generation, call,
                      Mapping<StoredRoster>(std::move(done), [](StoredRoster stored) {
                        return Reply{.stored = std::move(stored)};
                      }));
  }
  core::Pending operator()(request::PackRoster pack) {
    return OffLoop<Reply>(
        client.loop(),
        [roster = std::move(pack.roster)] { return Reply{.packed = Encode(roster)}; },
        std::move(done));
  }

  const core::Client& client;
  const CallOptions& call;
  Done<Reply> done;
};

}  // namespace

core::Pending Send(const core::Client& client, Txn txn, const CallOptions& call,
                   Done<TxnResult> done) {
  const char* name = txn.then.front().kind == Op::Kind::kRead ? "Read" : "Update of";
  return client.Commit(std::move(txn), Delivery::kAtLeastOnce, call, std::move(done), name);
}

core::Pending Send(const core::Client& client, Ending ending, const CallOptions& call,
                   Done<TxnResult> done) {
  return InSteps([&](core::Pending& step) {
    const Budget budget(client, call);
    Done<TxnResult> or_by_deletes = [&step, client, budget, ending, done = std::move(done)](
                                        absl::StatusOr<TxnResult> result) mutable {
      if (!IsStoreFull(result.status()) || ending.if_full.empty()) {
        return std::move(done)(std::move(result));
      }
      ending.txn.then = std::move(ending.if_full);
      step = Send(client, std::move(ending.txn), budget.Rest(), std::move(done));
    };
    step = client.Refresh(ending.lease, call,
                          [&step, client, budget, txn = std::move(ending.txn),
                           done = std::move(or_by_deletes)](const auto& fresh) mutable {
                            if (IsUnreachable(fresh.status()))
                              return std::move(done)(fresh.status());
                            step = Send(client, std::move(txn), budget.Rest(), std::move(done));
                          });
  });
}

core::Pending ReadRoster(const core::Client& client, std::int64_t generation,
                         const CallOptions& call, Done<StoredRoster> done) {
  if (generation == 0) return Answer(client.loop(), std::move(done), StoredRoster());
  return InSteps([&](core::Pending& step) {
    step = client.Get(
        RosterKey(generation), call,
        [&step, client, done = std::move(done)](absl::StatusOr<GetResult> got) mutable {
          if (!got.ok()) return std::move(done)(got.status());
          if (!got->kv) return std::move(done)(StoredRoster());
          const auto unpack = [keys = client.view(),
                               kv = std::make_shared<const KeyValue>(*std::move(got->kv))] {
            return StoredRoster{kv, Decode<Roster>(keys, *kv)};
          };
          step = OffLoop<StoredRoster>(client.loop(), unpack, std::move(done));
        });
  });
}

void Requests::Start(const core::Client& client, action::Ask ask, const CallOptions& call) {
  Done<Reply> done = [this, purpose = ask.purpose](absl::StatusOr<Reply> reply) {
    const auto tell = on_answer_;
    event::Answer answer{purpose, std::move(reply)};
    Cancel(answer.purpose);
    tell(std::move(answer));
  };
  under_way_[ask.purpose] =
      std::visit(Starter{client, call, std::move(done)}, std::move(ask.request));
}

}  // namespace muster::rendezvous
