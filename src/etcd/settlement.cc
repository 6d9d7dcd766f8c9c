#include "etcd/settlement.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/status.h"
#include "etcd/translate.h"
#include "muster_wire.pb.h"
#include "store/txn.h"

namespace muster::etcd {
namespace {

using core::Failure;
using core::Outcome;

absl::Status Rewritten() {
  return core::StoreResetError("the store was restored or replaced while the write was under way");
}

class Rebuilding {
 public:
  Rebuilding(RpcClient& rpc, const HiddenKeys& hidden, const std::vector<Op>& ops,
             Revision revision, const core::Attempt& attempt,
             core::Reply<std::vector<OpResult>> reply)
      : rpc_(rpc),
        hidden_(hidden),
        ops_(ops),
        revision_(revision),
        attempt_(attempt),
        reply_(std::move(reply)) {
    // Nothing else shows a value or a lease, which a keys-only read may both leave out.
    const Query query{.keys_only = std::none_of(ops.begin(), ops.end(), [](const Op& op) {
                        return op.previous || op.kind == Op::Kind::kRead || op.txn;
                      })};
    for (const Op& step : ops) {
      core::ForEachOp(step, [&](const Op& op) { unread_.push_back(Op::Read(op.range, query)); });
      if (!step.txn) continue;
      core::ForEachTxn(*step.txn, [&](const Txn& nested) {
        for (const Condition& test : nested.when) unread_.push_back(Op::Read(test.range, query));
      });
    }
    ReadSome();
  }

 private:
  // Nested transactions can name far more ranges than one request has steps.
  void ReadSome() {
    constexpr int kStepsPerRequest = 64;
    auto request = std::make_shared<wire::TxnRequest>();
    std::vector<Op> reads;
    for (; !unread_.empty() && request->success_size() < kStepsPerRequest; unread_.pop_back()) {
      AddOps({reads.emplace_back(unread_.back())}, hidden_, revision_ - 1,
             *request->mutable_success());
    }
    step_ = rpc_.Call<wire::TxnResponse>(
        {Method::kTxn, request, attempt_}, [this, reads](Outcome<wire::TxnResponse> outcome) {
          if (auto* failure = std::get_if<Failure>(&outcome)) {
            return std::exchange(reply_, nullptr)(std::move(*failure));
          }
          WireResults& responses = *std::get_if<wire::TxnResponse>(&outcome)->mutable_responses();
          for (const OpResult& read : TakeResults(reads, hidden_, responses)) {
            for (const KeyValue& kv : read.kvs) {
              if (!hidden_.Contains(kv.key)) keys_.emplace(kv.key, kv);
            }
          }
          unread_.empty() ? Replay() : ReadSome();
        });
  }

  void Replay() {
    std::vector<OpResult> results;
    for (const core::Step& step : core::ChooseSteps(keys_, ops_, results)) {
      *step.result = core::RunOp(keys_, *step.op, revision_);
    }
    std::exchange(reply_, nullptr)(std::move(results));
  }

  RpcClient& rpc_;
  const HiddenKeys& hidden_;
  const std::vector<Op>& ops_;
  const Revision revision_;
  const core::Attempt attempt_;
  core::Reply<std::vector<OpResult>> reply_;
  std::vector<Op> unread_;
  core::KeyMap keys_;
  core::Pending step_;
};

}  // namespace

core::Pending RebuildResults(RpcClient& rpc, const HiddenKeys& hidden, const std::vector<Op>& ops,
                             Revision revision, const core::Attempt& attempt,
                             core::Reply<std::vector<OpResult>> reply) {
  return core::Pending([rebuilding = std::make_unique<Rebuilding>(rpc, hidden, ops, revision,
                                                                  attempt, std::move(reply))] {});
}

void SetGuard(const Slot& slot, wire::Compare& guard) {
  guard.set_key(slot.key);
  guard.set_target(wire::Compare::MOD);
  guard.set_mod_revision(slot.revision);
}

core::Pending Settlement::Try(const core::Attempt& attempt, core::Reply<Verdict> reply) {
  attempt_ = attempt;
  reply_ = std::move(reply);
  if (gone_) {
    step_ = rpc_.router().loop().Soon([this] { Bisect(); });
  } else {
    Fence();
  }
  return core::Pending([this] { step_.Cancel(); });
}

void Settlement::Fence() {
  auto request = std::make_shared<wire::TxnRequest>();
  SetGuard(slot_, *request->add_compare());
  request->add_success()->mutable_request_delete_range()->set_key(slot_.key);
  request->add_failure()->mutable_request_range()->set_key(slot_.key);
  step_ = rpc_.Call<wire::TxnResponse>(
      {Method::kTxn, request, attempt_}, [this](Outcome<wire::TxnResponse> outcome) {
        if (auto* failure = std::get_if<Failure>(&outcome)) return End(std::move(*failure));
        const auto& response = *std::get_if<wire::TxnResponse>(&outcome);
        const wire::ResponseHeader& header = response.header();
        if (header.cluster_id() != slot_.epoch || header.revision() < slot_.revision) {
          return GiveUp(Rewritten());
        }
        if (response.succeeded()) return End(Verdict());
        if (response.responses_size() > 0 &&
            response.responses(0).response_range().kvs_size() > 0) {
          return Judge(response.responses(0).response_range().kvs(0), /*remains=*/true);
        }
        gone_ = header.revision();
        before_ = slot_.revision - 1;
        Bisect();
      });
}

void Settlement::Bisect() {
  const Revision gone = gone_.value_or(0);
  if (before_ + 1 >= gone) {
    if (unused_before_) return End(Verdict());
    if (gone <= slot_.revision) return GiveUp(Rewritten());
    return GiveUp(core::CompactedError("its receipt has expired, and the history is compacted"));
  }
  const Revision middle = before_ + (gone - before_) / 2;
  auto request = std::make_shared<wire::RangeRequest>();
  request->set_key(slot_.key);
  request->set_revision(middle);
  step_ = rpc_.Call<wire::RangeResponse>(
      {Method::kRange, request, attempt_}, [this, middle](Outcome<wire::RangeResponse> outcome) {
        const auto* response = std::get_if<wire::RangeResponse>(&outcome);
        auto* failure = std::get_if<Failure>(&outcome);
        if (failure != nullptr && !IsCompacted(failure->status)) return End(std::move(*failure));
        if (response != nullptr && response->kvs().empty()) {
          gone_ = middle;
        } else if (response != nullptr && response->kvs(0).mod_revision() != slot_.revision) {
          return Judge(response->kvs(0), /*remains=*/false);
        } else {
          before_ = middle;
          unused_before_ = response != nullptr;
        }
        Bisect();
      });
}

void Settlement::Judge(const wire::KeyValue& slot, bool remains) {
  if (slot.mod_revision() < slot_.revision) return GiveUp(Rewritten());
  if (slot.value() != kThenMark && slot.value() != kOtherwiseMark) {
    return GiveUp(absl::DataLossError("somebody else overwrote its receipt"));
  }
  End(Verdict{.applied = true,
              .succeeded = slot.value() == kThenMark,
              .revision = slot.mod_revision(),
              .slot_remains = remains});
}

void Settlement::GiveUp(absl::Status why) { End(Failure{.status = std::move(why)}); }

void Settlement::End(Outcome<Verdict> outcome) {
  std::exchange(reply_, nullptr)(std::move(outcome));
}

}  // namespace muster::etcd
