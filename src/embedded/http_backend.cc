#include "embedded/http_backend.h"

#include <memory>
#include <utility>
#include <vector>

#include "embedded/master_link.h"
#include "embedded/token.h"
#include "embedded/watch_poller.h"
#include "store/access.h"
#include "store/connection.h"
#include "store/retry.h"
#include "store/txn.h"

namespace muster::embedded {
namespace {

using core::Attempt;
using core::Failure;
using core::Outcome;
using core::Pending;
using core::Reply;

// Callers look results up by position.
bool Answers(const TxnResult& result, const Txn& txn) {
  return result.results.size() == (result.succeeded ? txn.then : txn.otherwise).size();
}

class HttpWrite final : public core::Write {
 public:
  // `finished` collects the writes whose receipts the master may drop.
  HttpWrite(MasterLink& link, std::vector<std::uint64_t>& finished, Txn txn, Delivery delivery)
      : link_(link),
        finished_(finished),
        writes_(core::HasWrites(txn)),
        delivery_(delivery),
        epoch_(link.known().epoch),
        call_{.txn = std::move(txn)} {
    if (writes_ && delivery == Delivery::kExactlyOnce) call_.write = link.loop().Random() | 1;
  }

  Pending Try(const Attempt& attempt, Reply<TxnResult> reply) override {
    reply_ = std::move(reply);
    Send(attempt.timeout, /*may_catch_up=*/true);
    return Pending([step = step_] { step->Cancel(); });
  }

  bool in_doubt() const override {
    return writes_ && (unsettled_ || (exchange_ && exchange_->sent));
  }

 private:
  void Send(Duration timeout, bool may_catch_up) {
    if (epoch_ == 0) epoch_ = link_.known().epoch;
    if (!unsettled_) call_.since = link_.known().receipts;
    call_.finished = std::exchange(finished_, {});
    *step_ =
        link_.Ask(call_, {.timeout = timeout, .epoch = epoch_, .progress = &exchange_},
                  [this, timeout, may_catch_up](Outcome<TxnResult> outcome) {
                    exchange_.reset();
                    const auto* result = std::get_if<TxnResult>(&outcome);
                    if (result != nullptr && !Answers(*result, call_.txn))
                      outcome = link_.Garbled();
                    auto* failure = std::get_if<Failure>(&outcome);
                    if (failure != nullptr && absl::IsAborted(failure->status) && !unsettled_) {
                      if (may_catch_up) return CatchUp(timeout);
                      failure->retry = Failure::Retry::kAfterPause;
                    }
                    Finish(std::move(outcome));
                  });
  }

  // Nothing was sent before, so the refusal only means that this client's count of receipts is
  // old. Any answer brings the new one.
  void CatchUp(Duration timeout) {
    *step_ = link_.Ask(CommitCall{}, {.timeout = timeout, .epoch = epoch_},
                       [this, timeout](Outcome<TxnResult> outcome) {
                         auto* failure = std::get_if<Failure>(&outcome);
                         if (failure == nullptr) return Send(timeout, /*may_catch_up=*/false);
                         failure->maybe_applied = false;
                         Finish(std::move(outcome));
                       });
  }

  void Finish(Outcome<TxnResult> outcome) {
    auto* failure = std::get_if<Failure>(&outcome);
    // After a lost attempt the receipt has to stay, since that attempt may yet arrive.
    if (failure == nullptr && call_.write != 0 && !unsettled_) finished_.push_back(call_.write);
    if (failure != nullptr) {
      // The master keeps these refusals as receipts, or would repeat them, so they speak for every
      // attempt.
      const bool invalid = absl::IsInvalidArgument(failure->status) &&
                           link_.state().phase == ConnectionState::Phase::kConnected;
      const bool settled =
          invalid || IsLeaseLost(failure->status) || absl::IsResourceExhausted(failure->status);
      if (settled && call_.write != 0) unsettled_ = false;
      unsettled_ |= failure->maybe_applied;
      if (in_doubt() && delivery_ == Delivery::kAtMostOnce) failure->retry = Failure::Retry::kNever;
    }
    std::exchange(reply_, nullptr)(std::move(outcome));
  }

  MasterLink& link_;
  std::vector<std::uint64_t>& finished_;
  const bool writes_;
  const Delivery delivery_;
  core::Epoch epoch_;  // What the caller knew of the store is from this life.
  CommitCall call_;
  bool unsettled_ = false;
  std::shared_ptr<const http::Channel::Exchange> exchange_;
  Reply<TxnResult> reply_;
  std::shared_ptr<Pending> step_ = std::make_shared<Pending>();
};

// Lease calls name no epoch: a restarted master truly has no such lease, and can grant a new one.
class HttpBackend final : public core::Backend {
 public:
  HttpBackend(http::Reactor& reactor, const core::HostPort& master, const std::string& token,
              const std::string& fields, MasterLink** link)
      : link_(reactor, master, token, fields), poller_(link_) {
    if (link != nullptr) *link = &link_;
  }

  void Start(core::Connection& connection) override {
    link_.OnStateChange([&connection] { connection.StateChanged(); });
  }

  Pending Read(const core::ReadRequest& request, const Attempt& attempt,
               Reply<core::Page> reply) override {
    auto done = [this, reply = std::move(reply)](Outcome<ListResult> outcome) mutable {
      auto* list = std::get_if<ListResult>(&outcome);
      if (list == nullptr) return std::move(reply)(std::move(*std::get_if<Failure>(&outcome)));
      std::move(reply)(core::Page{std::move(*list), link_.known().epoch});
    };
    return link_.Ask(ReadCall{request.range, request.query, request.revision},
                     {.timeout = attempt.timeout, .epoch = link_.known().epoch}, std::move(done));
  }

  std::unique_ptr<core::Write> NewWrite(Txn txn, Delivery delivery) override {
    return std::make_unique<HttpWrite>(link_, finished_, std::move(txn), delivery);
  }

  Pending Grant(Lease wanted, const Attempt& attempt, Reply<Lease> reply) override {
    return link_.Ask(GrantCall{wanted}, {.timeout = attempt.timeout}, std::move(reply));
  }

  Pending Refresh(LeaseId id, const Attempt& attempt, Reply<Lease> reply) override {
    return link_.Ask(RefreshCall{id}, {.timeout = attempt.timeout, .lane = http::Lane::kHeartbeats},
                     std::move(reply));
  }

  Pending Revoke(LeaseId id, const Attempt& attempt, Reply<core::Nothing> reply) override {
    return link_.Ask(RevokeCall{id}, {.timeout = attempt.timeout}, std::move(reply));
  }

  Pending TimeToLive(LeaseId id, bool keys, const Attempt& attempt,
                     Reply<LeaseInfo> reply) override {
    return link_.Ask(TimeToLiveCall{id, keys}, {.timeout = attempt.timeout}, std::move(reply));
  }

  Pending ListLeases(core::Loop& /*loop*/, const Attempt& attempt,
                     Reply<std::vector<LeaseId>> reply) override {
    return link_.Ask(LeasesCall{}, {.timeout = attempt.timeout}, std::move(reply));
  }

  void AskForProgress() override { poller_.AskForProgress(); }

  Pending Watch(const KeyRange& range, std::optional<Revision> after, const Attempt& attempt,
                core::WatchSink& sink) override {
    return poller_.Add(range, after, attempt.timeout, sink);
  }

  ConnectionState state() const override { return link_.state(); }

  // Tells the master, whose host may be waiting to stop.
  Pending TidyUp(core::Task done) override {
    using Phase = ConnectionState::Phase;
    if (state().phase == Phase::kIdle || state().phase == Phase::kDisconnected) return {};
    return link_.Ask(
        LeaveCall{}, {.timeout = kForever},
        [done = std::move(done)](const auto& /*outcome*/) mutable { std::move(done)(); });
  }

  void Disconnect() override { link_.Disconnect(); }

 private:
  MasterLink link_;
  WatchPoller poller_;
  std::vector<std::uint64_t> finished_;
};

}  // namespace

absl::StatusOr<Store> MakeHttpStore(const core::HostPort& master, const std::string& directory,
                                    const std::string& token, const RetryPolicy& retry,
                                    const std::string& fields, MasterLink** link) {
  const absl::StatusOr<std::string> chosen = ChosenToken(token);
  if (!chosen.ok()) return chosen.status();
  if (absl::Status check = core::CheckPolicy(retry); !check.ok()) return check;
  const auto io = http::Reactor::Start();
  if (!io.ok()) return io.status();
  std::unique_ptr<core::Backend> backend;
  io->loop->Run([&] {
    backend = std::make_unique<HttpBackend>(*io->reactor, master, *chosen, fields, link);
  });
  return core::Access::MakeStore(core::Connection::Create(io->loop, std::move(backend)),
                                 core::View().WithUrlDirectory(directory), retry);
}

}  // namespace muster::embedded
