#include "embedded/store_routes.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "embedded/codec.h"
#include "store/txn.h"

namespace muster::embedded {
namespace {

constexpr std::size_t kReceiptBytes = std::size_t{32} << 20;
constexpr std::size_t kPollAnswerBytes = std::size_t{4} << 20;  // And one revision more.
constexpr Duration kLongestPoll{60'000};

http::Response Malformed() {
  return http::Refusal(http::kBadRequest, "the body is not a call of this route");
}

template <class Call>
constexpr http::Load LoadOf() {
  using Answer = typename Call::Answer;
  if (Is<Answer, Lease> || Is<Answer, core::Nothing>) return http::Load::kUrgent;
  return Is<Answer, ListResult> ? http::Load::kRead : http::Load::kWrite;
}

bool HasNews(const PollAnswer& answer) {
  return std::any_of(answer.news.begin(), answer.news.end(),
                     [](const WatchNews& news) { return news.compacted || !news.events.empty(); });
}

}  // namespace

// A poll that has no news yet.
class StoreRoutes::Poll {
 public:
  Poll(StoreRoutes& routes, PollCall call, http::Respond respond)
      : routes_(routes), call_(std::move(call)), respond_(std::move(respond)) {
    for (const WatchPosition& watch : call_.watches) {
      watches_.push_back(routes_.engine_.log().Watch(watch.range, [this](const auto& events) {
        if (!QuietThrough(events.front().kv.mod_revision - 1)) return;
        timer_ = routes_.loop_.Soon([this] { Finish(); });
      }));
    }
    timer_ = routes_.loop_.After(std::min(call_.wait, kLongestPoll), [this] {
      QuietThrough(routes_.engine_.revision());
      Finish();
    });
  }

 private:
  // Moves the watches past what did not concern them, which may have left the history by now.
  bool QuietThrough(Revision revision) {
    if (std::exchange(woken_, true)) return false;
    for (WatchPosition& watch : call_.watches) {
      watch.after = std::max(watch.after.value_or(0), revision);
    }
    return true;
  }

  void Finish() {
    std::exchange(respond_, nullptr)(routes_.Answer<PollAnswer>(routes_.Gather(call_)));
  }

  StoreRoutes& routes_;
  PollCall call_;
  http::Respond respond_;
  bool woken_ = false;
  std::vector<core::Pending> watches_;
  core::Pending timer_;
};

StoreRoutes::StoreRoutes(http::Router& router, core::Loop& loop, memory::Engine& engine,
                         Users& users, LeaseMarker& marker)
    : loop_(loop), engine_(engine), users_(users), marker_(marker), receipts_(kReceiptBytes) {
  Add<ReadCall>(router, [this](Client, const ReadCall& call) {
    const absl::Status check = core::CheckRead(call.range, call.query);
    return check.ok() ? Answer(engine_.Read(call.range, call.query, call.revision))
                      : ToRefusal(check);
  });
  Add<CommitCall>(router, [this](Client, const CommitCall& call) { return Commit(call); });
  Add<GrantCall>(router,
                 [this](Client client, GrantCall call) { return Grant(client, call.lease); });
  Add<RefreshCall>(router, [this](Client client, RefreshCall call) {
    return Held(client, engine_.Refresh(call.id));
  });
  Add<RevokeCall>(router, [this](Client client, RevokeCall call) {
    marker_.Revoked(client, call.id);
    return Answer(engine_.Revoke(call.id));
  });
  Add<TimeToLiveCall>(router, [this](Client, TimeToLiveCall call) {
    return Answer(engine_.TimeToLive(call.id, call.keys));
  });
  Add<LeasesCall>(router, [this](Client, LeasesCall) {
    return Answer<std::vector<LeaseId>>(engine_.Leases());
  });
  Add<LeaveCall>(router, [this](Client client, LeaveCall) {
    users_.Left(client);
    marker_.Left(client);
    return Answer<core::Nothing>(core::Nothing{});
  });
  router.AddWaiting("POST", RouteOf<PollCall>(), std::bind_front(&StoreRoutes::StartPoll, this));
  router.Add("", std::string(kReservedPrefix) + "*", [](const http::Request&) {
    return http::Refusal(http::kNotFound,
                         "version 1 of muster's routes has no such method and path");
  });
}

template <class Call, class Run>
void StoreRoutes::Add(http::Router& router, Run run) {
  router.Add(
      "POST", RouteOf<Call>(),
      [this, run](const http::Request& request) {
        CallHeader header;
        Call call;
        std::optional<http::Response> refusal = Accept(request, header, call);
        return refusal ? *std::move(refusal) : run(header.client, call);
      },
      LoadOf<Call>());
}

template <class Call>
std::optional<http::Response> StoreRoutes::Accept(const http::Request& request, CallHeader& header,
                                                  Call& call) {
  std::string_view body = request.body;
  if (!Decode(body, header) || !Decode(body, call) || !body.empty()) return Malformed();
  const absl::Status admitted = users_.Admit(header.client, request);
  if (!admitted.ok()) return http::Refusal(http::kUnavailable, core::MessageOf(admitted));
  if (header.epoch != 0 && header.epoch != engine_.epoch()) {
    return ToRefusal(core::StoreResetError("the master was restarted and has lost its keys"));
  }
  users_.Saw(header.client, request);
  return std::nullopt;
}

template <class T>
http::Response StoreRoutes::Answer(const absl::StatusOr<T>& result) const {
  if (!result.ok()) return ToRefusal(result.status());
  http::Response response{.type = "application/octet-stream"};
  Encode(AnswerHeader{engine_.epoch(), receipts_.issued()}, response.body);
  Encode(*result, response.body);
  return response;
}

http::Response StoreRoutes::Commit(const CommitCall& call) {
  for (const std::uint64_t write : call.finished) receipts_.Release(write);
  const absl::Status check = core::CheckTxn(call.txn, memory::kMaxRequestBytes);
  if (!check.ok()) return ToRefusal(check);
  if (call.write == 0) return Answer(engine_.Commit(call.txn));
  if (const http::Response* earlier = receipts_.Find(call.write)) return *earlier;
  if (receipts_.DroppedSince(call.since)) {
    return ToRefusal(absl::AbortedError("the master no longer knows whether this write applied"));
  }
  http::Response response = Answer(engine_.Commit(call.txn));
  receipts_.Issue(call.write, response);
  return response;
}

http::Response StoreRoutes::Grant(Client client, const Lease& lease) {
  if (lease.id <= LeaseId::kNone || lease.ttl.count() <= 0) return Malformed();
  const auto wait = std::chrono::ceil<std::chrono::seconds>(marker_.Wait());
  if (wait.count() == 0) return Held(client, engine_.Grant(lease));
  return http::Refusal(http::kUnavailable,
                       "the master was restarted, and grants no lease for another " +
                           core::FormatDuration(wait) +
                           ", since a lock or rank from before may still be in use",
                       absl::StrCat(kRetryField, ": ", wait.count()));
}

http::Response StoreRoutes::Held(Client client, const absl::StatusOr<Lease>& lease) {
  if (!lease.ok()) return ToRefusal(lease.status());
  // A node that dies may have granted the lease of the job's record, which lasts for days.
  if (lease->ttl <= LeaseMarker::kLongestTtl) users_.Holds(client, lease->id);
  marker_.Trusts(client, *lease);
  return Answer(lease);
}

core::Pending StoreRoutes::StartPoll(const http::Request& request, http::Respond respond) {
  CallHeader header;
  PollCall call;
  std::optional<http::Response> response = Accept(request, header, call);
  if (!response) {
    PollAnswer answer = Gather(call);
    if (call.wait > Duration::zero() && !HasNews(answer)) {
      return core::Pending(
          [poll = std::make_unique<Poll>(*this, std::move(call), std::move(respond))] {});
    }
    response = Answer<PollAnswer>(std::move(answer));
  }
  std::move(respond)(*std::move(response));
  return {};
}

PollAnswer StoreRoutes::Gather(const PollCall& call) const {
  PollAnswer answer{.revision = engine_.revision()};
  std::size_t bytes = 0;
  for (const WatchPosition& watch : call.watches) {
    WatchNews& news = answer.news.emplace_back();
    news.through = watch.after.value_or(answer.revision);
    if (bytes >= kPollAnswerBytes) continue;
    auto backlog =
        engine_.log().Since(watch.range, news.through, watch.previous, kPollAnswerBytes - bytes);
    news.compacted = !backlog.ok();
    if (news.compacted) continue;
    news.through = backlog->through;
    news.events = std::move(backlog->events);
    bytes += backlog->bytes;
  }
  return answer;
}

}  // namespace muster::embedded
