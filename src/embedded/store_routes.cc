#include "embedded/store_routes.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "store/txn.h"

namespace muster::http {
namespace {

constexpr std::size_t kReceiptBytes = std::size_t{32} << 20;
constexpr std::size_t kPollAnswerBytes = std::size_t{4} << 20;  // And one revision more.
constexpr Duration kLongestPoll{60'000};

Response Malformed() { return Refusal(kBadRequest, "the body is not a call of this route"); }

template <class Call>
bool DecodeWhole(std::string_view body, Call& call) {
  return Decode(body, call) && body.empty();
}

bool HasNews(const PollAnswer& answer) {
  return std::any_of(answer.news.begin(), answer.news.end(),
                     [](const WatchNews& news) { return news.compacted || !news.events.empty(); });
}

}  // namespace

// A poll that has no news yet.
class StoreRoutes::Poll {
 public:
  Poll(StoreRoutes& routes, PollCall call, Respond respond)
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
  Respond respond_;
  bool woken_ = false;
  std::vector<core::Pending> watches_;
  core::Pending timer_;
};

StoreRoutes::StoreRoutes(core::Loop& loop, memory::Engine& engine, Users& users,
                         LeaseMarker& marker)
    : loop_(loop), engine_(engine), users_(users), marker_(marker), receipts_(kReceiptBytes) {}

core::Pending StoreRoutes::Handle(const Request& request, Respond respond) {
  const auto now = [&](Response response) {
    std::move(respond)(std::move(response));
    return core::Pending();
  };
  if (request.method() != "POST" || !request.target().starts_with(kRoutePrefix)) {
    return now(Refusal(kNotFound, "this master has only version 1 of muster's routes, by POST"));
  }
  std::string_view body = request.body;
  CallHeader header;
  if (!Decode(body, header)) return now(Malformed());
  const absl::Status admitted = users_.Admit(header.client, request.head.Field(kJobField));
  if (!admitted.ok()) return now(Refusal(kUnavailable, core::MessageOf(admitted)));
  if (header.epoch != 0 && header.epoch != engine_.epoch()) {
    return now(ToRefusal(core::StoreResetError("the master was restarted and has lost its keys")));
  }

  const std::string route = request.target().substr(kRoutePrefix.size());
  if (route == ReadCall::kRoute) return now(Serve<ReadCall>(request, header, body));
  if (route == CommitCall::kRoute) return now(Serve<CommitCall>(request, header, body));
  if (route == GrantCall::kRoute) return now(Serve<GrantCall>(request, header, body));
  if (route == RefreshCall::kRoute) return now(Serve<RefreshCall>(request, header, body));
  if (route == RevokeCall::kRoute) return now(Serve<RevokeCall>(request, header, body));
  if (route == TimeToLiveCall::kRoute) return now(Serve<TimeToLiveCall>(request, header, body));
  if (route == LeaveCall::kRoute) return now(Serve<LeaveCall>(request, header, body));
  if (route != PollCall::kRoute) return now(Refusal(kNotFound, "muster has no such route"));

  PollCall call;
  if (!DecodeWhole(body, call)) return now(Malformed());
  users_.Saw(header.client, request);
  PollAnswer answer = Gather(call);
  if (call.wait <= Duration::zero() || HasNews(answer)) {
    return now(Answer<PollAnswer>(std::move(answer)));
  }
  return core::Pending(
      [poll = std::make_unique<Poll>(*this, std::move(call), std::move(respond))] {});
}

template <class Call>
Response StoreRoutes::Serve(const Request& request, const CallHeader& header,
                            std::string_view body) {
  Call call;
  if (!DecodeWhole(body, call)) return Malformed();
  users_.Saw(header.client, request);
  return Run(header.client, call);
}

template <class T>
Response StoreRoutes::Answer(const absl::StatusOr<T>& result) const {
  if (!result.ok()) return ToRefusal(result.status());
  Response response{.type = "application/octet-stream"};
  Encode(AnswerHeader{engine_.epoch(), receipts_.issued()}, response.body);
  Encode(*result, response.body);
  return response;
}

Response StoreRoutes::Run(std::uint64_t /*client*/, const ReadCall& call) {
  const absl::Status check = core::CheckRead(call.range, call.query);
  return check.ok() ? Answer<ListResult>(engine_.Read(call.range, call.query)) : ToRefusal(check);
}

Response StoreRoutes::Run(std::uint64_t /*client*/, const CommitCall& call) {
  for (const std::uint64_t write : call.finished) receipts_.Release(write);
  const absl::Status check = core::CheckTxn(call.txn, memory::kMaxRequestBytes);
  if (!check.ok()) return ToRefusal(check);
  if (call.write == 0) return Answer(engine_.Commit(call.txn));
  if (const Response* earlier = receipts_.Find(call.write)) return *earlier;
  if (receipts_.DroppedSince(call.since)) {
    return ToRefusal(absl::AbortedError("the master no longer knows whether this write applied"));
  }
  Response response = Answer(engine_.Commit(call.txn));
  receipts_.Issue(call.write, response);
  return response;
}

Response StoreRoutes::Run(std::uint64_t client, const GrantCall& call) {
  const auto [id, ttl] = call.lease;
  if (id <= LeaseId::kNone || ttl.count() <= 0) return Malformed();
  if (const auto wait = std::chrono::ceil<std::chrono::seconds>(marker_.Wait()); wait.count() > 0) {
    Response refusal =
        Refusal(kUnavailable, "the master was restarted, and grants no lease for another " +
                                  core::FormatDuration(wait) +
                                  ", since a lock or rank from before may still be in use");
    refusal.fields = absl::StrCat(kRetryField, ": ", wait.count(), "\r\n");
    return refusal;
  }
  const absl::StatusOr<Lease> lease = engine_.Grant(call.lease);
  if (!lease.ok()) return ToRefusal(lease.status());
  users_.Holds(client, id);
  marker_.Trusts(client, *lease);
  return Answer(lease);
}

Response StoreRoutes::Run(std::uint64_t client, const RefreshCall& call) {
  users_.Holds(client, call.id);
  const absl::StatusOr<Lease> lease = engine_.Refresh(call.id);
  if (lease.ok()) marker_.Trusts(client, *lease);
  return Answer(lease);
}

Response StoreRoutes::Run(std::uint64_t client, const RevokeCall& call) {
  marker_.Revoked(client, call.id);
  return Answer(engine_.Revoke(call.id));
}

Response StoreRoutes::Run(std::uint64_t /*client*/, const TimeToLiveCall& call) {
  return Answer(engine_.TimeToLive(call.id, call.keys));
}

Response StoreRoutes::Run(std::uint64_t client, const LeaveCall& /*call*/) {
  users_.Left(client);
  marker_.Left(client);
  return Answer<core::Nothing>(core::Nothing{});
}

PollAnswer StoreRoutes::Gather(const PollCall& call) const {
  PollAnswer answer{.revision = engine_.revision()};
  std::size_t bytes = 0;
  for (const WatchPosition& watch : call.watches) {
    WatchNews& news = answer.news.emplace_back();
    news.through = watch.after.value_or(answer.revision);
    if (bytes >= kPollAnswerBytes) continue;
    auto backlog = engine_.log().Since(watch.range, news.through, kPollAnswerBytes - bytes);
    news.compacted = !backlog.ok();
    if (news.compacted) continue;
    news.through = backlog->through;
    news.events = std::move(backlog->events);
    bytes += backlog->bytes;
  }
  return answer;
}

}  // namespace muster::http
