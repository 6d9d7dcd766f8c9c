#include "etcd/write.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "etcd/classify.h"
#include "etcd/read.h"
#include "etcd/settlement.h"
#include "etcd/translate.h"
#include "store/txn.h"

namespace muster::etcd {
namespace {

using core::Failure;
using core::Outcome;
using core::Pending;

constexpr const char* kFull = "the database is full";
constexpr const char* kAtLimit = "the request is already at etcd's limit of size or steps";

bool AnyOp(const Txn& txn, bool (*test)(const Op&)) {
  bool any = false;
  core::ForEachOp(txn, [&](const Op& op) { any |= test(op); });
  return any;
}

bool IsPut(const Op& op) { return op.kind == Op::Kind::kPut; }
bool NeedsItsKey(const Op& op) { return op.ignore_value || op.ignore_lease; }

void AddReceipt(const Slot& slot, const char* mark, WireOps& branch) {
  wire::PutRequest& put = *branch.Add()->mutable_request_put();
  put.set_key(slot.key);
  put.set_value(mark);
  put.set_lease(static_cast<std::int64_t>(slot.lease));
}

// A step that fails the whole transaction with "key not found" unless the slot is unchanged.
void AddTripwire(const Slot& slot, WireOps& branch) {
  wire::TxnRequest& nested = *branch.Add()->mutable_request_txn();
  SetGuard(slot, *nested.add_compare());
  wire::PutRequest& put = *nested.add_failure()->mutable_request_put();
  put.set_key(slot.key + "/never");
  put.set_ignore_value(true);
}

class EtcdWrite final : public Write {
 public:
  EtcdWrite(RpcClient& rpc, Receipts& receipts, Txn txn, Delivery delivery)
      : rpc_(rpc),
        receipts_(receipts),
        txn_(std::move(txn)),
        writes_(core::HasWrites(txn_)),
        otherwise_writes_(core::HasWrites(txn_.otherwise)),
        delivery_(writes_ ? delivery : Delivery::kAtLeastOnce) {}

  ~EtcdWrite() override {
    step_.Cancel();
    ReleaseSlot();
  }

  Pending Try(const core::Attempt& attempt, core::Reply<TxnResult> reply) override {
    attempt_ = attempt;
    reply_ = std::move(reply);
    restarted_ = false;
    if (applied_) {
      Rebuild();
    } else if (settlement_) {
      Settle();
    } else {
      Search();
    }
    return Pending([this] { step_.Cancel(); });
  }

  bool in_doubt() const override { return writes_ && (in_flight_ || lost_); }

  std::optional<TxnResult> Salvage() override {
    if (!applied_) return std::nullopt;
    TxnResult result = *applied_;
    result.details_lost = true;
    return result;
  }

  void Withdraw() override { withdrawn_ = true; }

 private:
  const HiddenKeys& hidden() const { return found_ ? *found_ : receipts_.hidden(); }

  void Search() {
    std::vector<KeyRange> ranges = RangesToSearch(txn_);
    if (ranges.empty()) return Check();
    step_ = FindReceipts(
        rpc_, receipts_.hidden(), std::move(ranges), 0, /*serializable=*/false, attempt_,
        [this](Outcome<FoundReceipts> outcome) {
          if (auto* failure = std::get_if<Failure>(&outcome)) {
            failure->maybe_applied = false;
            return End(std::move(*failure));
          }
          HiddenKeys& all = found_.emplace(receipts_.hidden());
          for (const auto& directory : std::get_if<FoundReceipts>(&outcome)->directories)
            all.Add(directory);
          Check();
        });
  }

  void Check() {
    const absl::Status refusal = CheckHidden(txn_, hidden());
    if (refusal.ok()) return Send();
    step_ = rpc_.router().loop().Soon([this, refusal] { End(Failure{.status = refusal}); });
  }

  void Send() {
    if (withdrawn_) {
      step_ = rpc_.router().loop().Soon([this] {
        End(Failure{.status = absl::UnavailableError("it was withdrawn"),
                    .retry = Failure::Retry::kNow});
      });
      return;
    }
    if (delivery_ == Delivery::kExactlyOnce && !receipts_.permitted()) {
      delivery_ = Delivery::kAtMostOnce;
    }
    if (delivery_ != Delivery::kExactlyOnce) return SendPlain();
    if (!slot_) slot_ = receipts_.TakeIdle();
    if (slot_) return SendGuarded(*slot_);
    step_ = receipts_.Create(attempt_, [this](Outcome<Slot> outcome) {
      if (auto* slot = std::get_if<Slot>(&outcome)) {
        return SendGuarded(slot_.emplace(std::move(*slot)));
      }
      Failure& failure = *std::get_if<Failure>(&outcome);
      const Fault fault = Classify(failure.status);
      if (fault == Fault::kNoSpace) return WhenFull(std::move(failure));
      if (fault != Fault::kDenied) return End(std::move(failure));
      receipts_.Forbid();
      Send();
    });
  }

  template <class Response>
  void Dispatch(Method method, std::shared_ptr<const Message> request,
                absl::AnyInvocable<void(Response&)> on_answer) {
    step_ = rpc_.Call<Response>(
        {.method = method,
         .request = std::move(request),
         .attempt = attempt_,
         .patient = delivery_ == Delivery::kAtMostOnce,
         .sent = &in_flight_},
        [this, on_answer = std::move(on_answer)](Outcome<Response> outcome) mutable {
          in_flight_ = false;
          if (auto* failure = std::get_if<Failure>(&outcome)) return Failed(std::move(*failure));
          on_answer(*std::get_if<Response>(&outcome));
        });
  }

  void SendPlain() {
    if (txn_.when.empty() && txn_.then.size() == 1 && txn_.then.front().kind == Op::Kind::kPut) {
      auto request = std::make_shared<wire::PutRequest>();
      SetPut(txn_.then.front(), *request);
      return Dispatch<wire::PutResponse>(Method::kPut, request, [this](wire::PutResponse& put) {
        TxnResult result{.succeeded = true, .revision = put.header().revision()};
        result.results.push_back(Take(put));
        Succeed(std::move(result));
      });
    }
    auto request = std::make_shared<wire::TxnRequest>();
    AddTxn(txn_, hidden(), *request);
    Dispatch<wire::TxnResponse>(Method::kTxn, request, [this](wire::TxnResponse& response) {
      Succeed(TakeResult(txn_, hidden(), response));
    });
  }

  // The caller's steps stay at the top level, since older servers skip permission checks on nested
  // ones. The guard's steps come first, so that a stale slot is reported before the caller's
  // errors.
  void SendGuarded(const Slot& slot) {
    auto request = std::make_shared<wire::TxnRequest>();
    if (otherwise_writes_) {
      AddTripwire(slot, *request->mutable_success());
      AddTripwire(slot, *request->mutable_failure());
      AddReceipt(slot, kOtherwiseMark, *request->mutable_failure());
    } else {
      SetGuard(slot, *request->add_compare());
      // With no other condition, a refusal can only be the guard's.
      if (!txn_.when.empty()) request->add_failure()->mutable_request_range()->set_key(slot.key);
    }
    AddReceipt(slot, kThenMark, *request->mutable_success());
    const int own_steps = request->success_size();
    AddTxn(txn_, hidden(), *request);
    Dispatch<wire::TxnResponse>(
        Method::kTxn, request, [this, &slot = *slot_, own_steps](wire::TxnResponse& response) {
          if (response.succeeded() || otherwise_writes_) {
            slot.revision = response.header().revision();
          } else if (txn_.when.empty() || response.responses().empty() ||
                     !ShowsUnchanged(response.responses(0).response_range(), slot)) {
            return RestartWithNewSlot();
          }
          Succeed(TakeResult(txn_, hidden(), response, own_steps));
        });
  }

  static bool ShowsUnchanged(const wire::RangeResponse& read, const Slot& slot) {
    return !read.kvs().empty() && read.kvs(0).mod_revision() == slot.revision;
  }

  // The tripwire fails with the same words as a put of the caller's that finds no key.
  void BlameMissingKey(const Slot& slot, Failure refusal) {
    if (!AnyOp(txn_, NeedsItsKey)) return RestartWithNewSlot();
    if (!otherwise_writes_) return End(std::move(refusal));
    auto request = std::make_shared<wire::RangeRequest>();
    request->set_key(slot.key);
    step_ = rpc_.Call<wire::RangeResponse>(
        {Method::kRange, request, attempt_},
        [this, &slot, refusal = std::move(refusal)](Outcome<wire::RangeResponse> outcome) {
          if (auto* failure = std::get_if<Failure>(&outcome)) {
            failure->maybe_applied = false;
            return End(std::move(*failure));
          }
          const bool callers = ShowsUnchanged(*std::get_if<wire::RangeResponse>(&outcome), slot);
          callers ? End(refusal) : RestartWithNewSlot();
        });
  }

  void RestartWithNewSlot() {
    if (slot_) receipts_.FoundStale(*std::exchange(slot_, std::nullopt));
    if (!std::exchange(restarted_, true)) return Send();
    End(Failure{.status = absl::UnavailableError("somebody keeps deleting the write receipts"),
                .retry = Failure::Retry::kAfterPause});
  }

  void Failed(Failure failure) {
    lost_ |= failure.maybe_applied;
    if (delivery_ == Delivery::kAtMostOnce && lost_) failure.retry = Failure::Retry::kNever;
    const Fault fault = Classify(failure.status);
    if (fault == Fault::kKeyNotFound) failure.status = core::NothingToKeepError();
    if (delivery_ != Delivery::kExactlyOnce || !slot_) return End(std::move(failure));
    if (lost_) {
      settlement_ = std::make_unique<Settlement>(rpc_, *slot_);
      if (fault != Fault::kNoSpace) return End(std::move(failure));
      full_ = std::move(failure);
      return Settle();
    }
    if (fault == Fault::kKeyNotFound) return BlameMissingKey(*slot_, std::move(failure));
    if (fault != Fault::kTooBig && fault != Fault::kDenied) return End(std::move(failure));
    // Either may be the guard's doing. Sending it without one tells.
    suspect_ = fault;
    SendWithoutReceipt();
  }

  void SendWithoutReceipt() {
    ReleaseSlot();
    delivery_ = Delivery::kAtMostOnce;
    SendPlain();
  }

  // A full database refuses every put, receipts included, but still takes deletes.
  void WhenFull(Failure failure) {
    if (AnyOp(txn_, IsPut)) {
      return End(std::move(failure));
    }
    receipts_.WarnUnguarded(kFull);
    SendWithoutReceipt();
  }

  void Settle() {
    step_ = settlement_->Try(attempt_, [this](Outcome<Verdict> outcome) {
      if (auto* failure = std::get_if<Failure>(&outcome)) return End(std::move(*failure));
      const Verdict verdict = *std::get_if<Verdict>(&outcome);
      step_.Cancel();
      settlement_.reset();
      lost_ = false;
      if (slot_ && verdict.slot_remains) {
        slot_->revision = verdict.revision;
      } else {
        slot_.reset();
      }
      if (verdict.applied) return Applied(verdict);
      if (full_) return WhenFull(*std::exchange(full_, std::nullopt));
      Send();
    });
  }

  const std::vector<Op>& Branch(bool succeeded) const {
    return succeeded ? txn_.then : txn_.otherwise;
  }

  void Applied(const Verdict& verdict) {
    const std::vector<Op>& ops = Branch(verdict.succeeded);
    TxnResult result{.succeeded = verdict.succeeded,
                     .results = std::vector<OpResult>(ops.size()),
                     .revision = verdict.revision};
    if (std::all_of(ops.begin(), ops.end(),
                    [](const Op& op) { return op.kind == Op::Kind::kPut && !op.previous; })) {
      return Succeed(std::move(result));
    }
    applied_ = std::move(result);
    Rebuild();
  }

  // If this fails, Salvage still reports the write as applied.
  void Rebuild() {
    const TxnResult known = applied_.value_or(TxnResult());
    step_ = RebuildResults(rpc_, hidden(), Branch(known.succeeded), known.revision, attempt_,
                           [this, known](Outcome<std::vector<OpResult>> outcome) {
                             auto* results = std::get_if<std::vector<OpResult>>(&outcome);
                             if (results == nullptr)
                               return End(std::move(*std::get_if<Failure>(&outcome)));
                             Succeed({known.succeeded, std::move(*results), known.revision});
                           });
  }

  void Succeed(TxnResult result) {
    if (suspect_ == Fault::kDenied) receipts_.Forbid();
    if (suspect_ == Fault::kTooBig) receipts_.WarnUnguarded(kAtLimit);
    ReleaseSlot();
    End(std::move(result));
  }

  void ReleaseSlot() {
    if (!slot_) return;
    Slot slot = *std::exchange(slot_, std::nullopt);
    if (in_doubt()) return receipts_.Retire(slot.key);
    receipts_.Return(std::move(slot));
  }

  void End(Outcome<TxnResult> outcome) { std::exchange(reply_, nullptr)(std::move(outcome)); }

  RpcClient& rpc_;
  Receipts& receipts_;
  const Txn txn_;
  const bool writes_;
  const bool otherwise_writes_;
  Delivery delivery_;

  core::Attempt attempt_;
  core::Reply<TxnResult> reply_;
  bool restarted_ = false;  // In this attempt.

  std::optional<HiddenKeys> found_;  // With the receipts that lie in the ranges of `txn_`.
  std::optional<Slot> slot_;
  bool withdrawn_ = false;
  bool in_flight_ = false;
  bool lost_ = false;             // A request went unanswered, and has not been settled.
  std::optional<Fault> suspect_;  // What the guarded form was refused for.
  std::optional<Failure> full_;   // What to report if settling finds that nothing applied.
  std::unique_ptr<Settlement> settlement_;
  std::optional<TxnResult> applied_;  // Known to have applied; the details are yet to come.
  Pending step_;
};

}  // namespace

std::unique_ptr<Write> NewWrite(RpcClient& rpc, Receipts& receipts, Txn txn, Delivery delivery) {
  return std::make_unique<EtcdWrite>(rpc, receipts, std::move(txn), delivery);
}

}  // namespace muster::etcd
