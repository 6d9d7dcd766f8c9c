#include "etcd/batcher.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_set.h"

namespace muster::etcd {
namespace {

using core::Failure;
using core::Outcome;

// etcd's default limit on steps, less the receipt.
constexpr std::size_t kMaxPuts = 127;
// Fewer puts than this are not worth a transaction beside another.
constexpr std::size_t kWorthwhile = 16;

}  // namespace

class Batcher::Put final : public core::Write {
 public:
  Put(Batcher& batcher, Op op)
      : batcher_(batcher),
        op_(std::move(op)),
        turn_(batcher.by_key_.emplace(op_.range.first(), this)) {
    if (turn_ == batcher.by_key_.begin() || std::prev(turn_)->first != turn_->first) Enqueue();
  }
  ~Put() override { batcher_.Remove(*this); }

  core::Pending Try(const core::Attempt& attempt, core::Reply<TxnResult> reply) override {
    attempt_ = attempt;
    reply_ = std::move(reply);
    if (outcome_) Deliver();
    batcher_.Schedule();
    return core::Pending([this] {
      reply_ = nullptr;
      delivery_.Cancel();
    });
  }

  bool in_doubt() const override {
    return unknown_ || (batch_ != nullptr && batch_->write->in_doubt());
  }

  std::optional<TxnResult> Salvage() override {
    if (const auto* result = outcome_ ? std::get_if<TxnResult>(&*outcome_) : nullptr)
      return *result;
    std::optional<TxnResult> result = batch_ != nullptr ? batch_->write->Salvage() : std::nullopt;
    if (result) result->results.resize(1);
    return result;
  }

 private:
  friend Batcher;

  void Enqueue() { place_ = batcher_.queue_.insert(batcher_.queue_.end(), this); }

  // Waiting for an attempt, rather than pausing or done.
  bool ready() const { return reply_ && !outcome_; }

  void Finish(Outcome<TxnResult> outcome) {
    outcome_ = std::move(outcome);
    if (reply_) Deliver();
  }

  // Later, since the reply destroys this, and the batcher is in mid-step.
  void Deliver() {
    delivery_ = batcher_.rpc_.router().loop().Soon([this] {
      if (auto outcome = std::exchange(outcome_, std::nullopt)) {
        std::exchange(reply_, nullptr)(*std::move(outcome));
      }
    });
  }

  Batcher& batcher_;
  const Op op_;
  const ByKey::iterator turn_;
  std::optional<std::list<Put*>::iterator> place_;  // Unset while it is not its key's first.
  core::Attempt attempt_;
  core::Reply<TxnResult> reply_;
  std::optional<Outcome<TxnResult>> outcome_;
  Batch* batch_ = nullptr;
  std::size_t most_ = kMaxPuts;  // In its batch. A refusal halves it, to find the put at fault.
  bool unknown_ = false;         // Its batch could not be settled.
  core::Pending delivery_;
};

Batcher::Batcher(RpcClient& rpc, Receipts& receipts, std::size_t max_request_bytes)
    : rpc_(rpc), receipts_(receipts), max_bytes_(max_request_bytes / 2) {}

Batcher::~Batcher() = default;

std::unique_ptr<core::Write> Batcher::NewPut(Op put) {
  return std::make_unique<Put>(*this, std::move(put));
}

void Batcher::Remove(Put& put) {
  const auto next = by_key_.erase(put.turn_);
  if (put.place_) {
    queue_.erase(*put.place_);
    if (next != by_key_.end() && next->first == put.op_.range.first()) next->second->Enqueue();
  }
  if (Batch* batch = put.batch_) {
    std::vector<Put*>& members = batch->members;
    std::replace(members.begin(), members.end(), &put, static_cast<Put*>(nullptr));
    batch->abandoned_keys.push_back(put.op_.range.first());
    batch->write->Withdraw();
    // A put that was reported as not applied must not go out with the others after all.
    const bool sent = batch->write->in_doubt() || batch->write->Salvage();
    if (!sent || batch->abandoned_keys.size() == members.size()) Dissolve(*batch);
  }
  Schedule();
}

void Batcher::Schedule() {
  if (next_ || queue_.empty() || (batches_[0].attempt && batches_[1].attempt)) return;
  next_ = rpc_.router().loop().Soon([this] {
    next_.Cancel();
    Advance();
  });
}

void Batcher::Advance() {
  for (Batch& batch : batches_) {
    if (batch.attempt) continue;
    if (!batch.write) Gather(batch);
    const auto ready = std::find_if(batch.members.begin(), batch.members.end(),
                                    [](const Put* put) { return put != nullptr && put->ready(); });
    if (ready == batch.members.end()) continue;
    batch.attempt = batch.write->Try(
        (*ready)->attempt_,
        [this, &batch](Outcome<TxnResult> outcome) { Finished(batch, std::move(outcome)); });
  }
}

std::vector<Batcher::Put*> Batcher::Choose() const {
  // Busy callers so fall into three groups: etcd has two while the third is being answered.
  std::size_t most = std::clamp((queue_.size() + 2) / 3, kWorthwhile, kMaxPuts);
  absl::flat_hash_set<std::string_view> abandoned;
  for (const Batch& batch : batches_) {
    abandoned.insert(batch.abandoned_keys.begin(), batch.abandoned_keys.end());
  }
  std::vector<Put*> chosen;
  std::size_t bytes = 0;
  for (Put* put : queue_) {
    const Op& op = put->op_;
    if (put->batch_ != nullptr || !put->ready() || abandoned.contains(op.range.first())) continue;
    if (!chosen.empty() && put->attempt_.timeout != chosen.front()->attempt_.timeout) continue;
    bytes += op.range.first().size() + op.value.size();
    if (!chosen.empty() && (chosen.size() >= put->most_ || bytes > max_bytes_)) break;
    chosen.push_back(put);
    most = std::min(most, put->most_);
    if (chosen.size() == most) break;
  }
  return chosen;
}

void Batcher::Gather(Batch& batch) {
  const std::size_t least = batches_[0].attempt || batches_[1].attempt ? kWorthwhile : 1;
  std::size_t waiting = 0;
  for (auto put = queue_.rbegin(); put != queue_.rend() && waiting < least; ++put) {
    waiting += (*put)->batch_ == nullptr && (*put)->ready() ? 1 : 0;
  }
  if (waiting < least) return;
  std::vector<Put*> chosen = Choose();
  if (chosen.size() < least) return;
  Txn txn;
  txn.then.reserve(chosen.size());
  for (Put* put : chosen) {
    put->batch_ = &batch;
    txn.then.push_back(put->op_);
  }
  batch.members = std::move(chosen);
  batch.write = NewWrite(rpc_, receipts_, std::move(txn), Delivery::kExactlyOnce);
}

void Batcher::Finished(Batch& batch, Outcome<TxnResult> outcome) {
  batch.attempt.Cancel();
  std::optional<TxnResult> salvaged = batch.write->Salvage();
  const auto* failure = std::get_if<Failure>(&outcome);
  const bool final = failure == nullptr || failure->retry == Failure::Retry::kNever;
  TxnResult* result = std::get_if<TxnResult>(&outcome);
  if (result == nullptr && final && salvaged) result = &*salvaged;
  const bool in_doubt = batch.write->in_doubt();

  Schedule();  // First, so that etcd works on the next batch while this one's callers are told.
  for (std::size_t i = 0; i < batch.members.size(); ++i) {
    Put* put = batch.members[i];
    if (put == nullptr) continue;
    if (result != nullptr) {
      put->Finish(
          TxnResult{true, {std::move(result->results[i])}, result->revision, result->details_lost});
    } else if (final && !in_doubt && batch.members.size() > 1) {
      put->most_ = batch.members.size() / 2;
    } else if (final || (put->ready() && (in_doubt || salvaged || batch.abandoned_keys.empty()))) {
      put->unknown_ = final && in_doubt;
      put->Finish(*failure);
    }
  }
  if (final || (!in_doubt && !salvaged)) Dissolve(batch);
}

void Batcher::Dissolve(Batch& batch) {
  batch.attempt.Cancel();
  batch.write.reset();
  batch.abandoned_keys.clear();
  for (Put* put : std::exchange(batch.members, {})) {
    if (put != nullptr) put->batch_ = nullptr;
  }
}

}  // namespace muster::etcd
