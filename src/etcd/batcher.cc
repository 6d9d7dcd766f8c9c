#include "etcd/batcher.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string_view>
#include <utility>

#include "etcd/write.h"

namespace muster::etcd {
namespace {

using core::Failure;
using core::Outcome;

// etcd's default limit on steps, less the receipt.
constexpr std::size_t kMaxPuts = 127;
constexpr std::size_t kNeverSplit = 16;

}  // namespace

class Batcher::Put final : public core::Write {
 public:
  Put(Batcher& batcher, Op op)
      : batcher_(batcher),
        op_(std::move(op)),
        place_(batcher.queue_.insert(batcher.queue_.end(), this)) {}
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

  bool in_doubt() const override { return unknown_ || (batched_ && batcher_.batch_->in_doubt()); }

  std::optional<TxnResult> Salvage() override {
    if (const auto* result = outcome_ ? std::get_if<TxnResult>(&*outcome_) : nullptr)
      return *result;
    std::optional<TxnResult> result = batched_ ? batcher_.batch_->Salvage() : std::nullopt;
    if (result) result->results.resize(1);
    return result;
  }

 private:
  friend Batcher;

  // Waiting for an attempt, rather than pausing or done.
  bool ready() const { return reply_ && !outcome_; }

  void Finish(Outcome<TxnResult> outcome) {
    outcome_ = std::move(outcome);
    if (reply_) Deliver();
  }

  // Later, since the reply destroys this, and the batcher is in mid-step.
  void Deliver() {
    delivery_ = batcher_.caller_.router().loop().Soon([this] {
      if (auto outcome = std::exchange(outcome_, std::nullopt)) {
        std::exchange(reply_, nullptr)(*std::move(outcome));
      }
    });
  }

  Batcher& batcher_;
  const Op op_;
  const std::list<Put*>::iterator place_;
  core::Attempt attempt_;
  core::Reply<TxnResult> reply_;
  std::optional<Outcome<TxnResult>> outcome_;
  bool batched_ = false;
  bool alone_ = false;    // Its batch was refused, perhaps for its sake.
  bool unknown_ = false;  // Its batch could not be settled.
  core::Pending delivery_;
};

Batcher::Batcher(Caller& caller, Receipts& receipts, std::size_t max_request_bytes)
    : caller_(caller), receipts_(receipts), max_bytes_(max_request_bytes / 2) {}

Batcher::~Batcher() = default;

std::unique_ptr<core::Write> Batcher::NewPut(Op put) {
  return std::make_unique<Put>(*this, std::move(put));
}

void Batcher::Remove(Put& put) {
  queue_.erase(put.place_);
  if (put.batched_) {
    std::replace(members_.begin(), members_.end(), &put, static_cast<Put*>(nullptr));
    // A put that was reported as not applied must not go out with the others after all.
    const bool sent = batch_->in_doubt() || batch_->Salvage();
    const bool deserted =
        std::all_of(members_.begin(), members_.end(), [](Put* left) { return left == nullptr; });
    if (!sent || deserted) Dissolve();
  }
  Schedule();
}

void Batcher::Schedule() {
  if (attempt_ || next_ || queue_.empty()) return;
  next_ = caller_.router().loop().Soon([this] {
    next_.Cancel();
    Advance();
  });
}

void Batcher::Advance() {
  if (!batch_) Gather();
  const auto ready = std::find_if(members_.begin(), members_.end(),
                                  [](const Put* put) { return put != nullptr && put->ready(); });
  if (ready == members_.end()) return;
  attempt_ = batch_->Try((*ready)->attempt_,
                         [this](Outcome<TxnResult> outcome) { Finished(std::move(outcome)); });
}

void Batcher::Gather() {
  Txn txn;
  std::set<std::string_view> keys;
  std::size_t bytes = 0;
  // Busy callers so fall into two groups, and etcd serves one while the other is being answered.
  const std::size_t most = std::clamp((queue_.size() + 1) / 2, kNeverSplit, kMaxPuts);
  for (Put* put : queue_) {
    const Op& op = put->op_;
    if (!keys.insert(op.range.first()).second || !put->ready()) continue;
    bytes += op.range.first().size() + op.value.size();
    if (!members_.empty() && (put->alone_ || bytes > max_bytes_)) break;
    put->batched_ = true;
    members_.push_back(put);
    txn.then.push_back(op);
    if (put->alone_ || members_.size() == most) break;
  }
  if (members_.empty()) return;
  batch_ = NewWrite(caller_, receipts_, std::move(txn), Delivery::kExactlyOnce);
}

void Batcher::Finished(Outcome<TxnResult> outcome) {
  attempt_.Cancel();
  std::optional<TxnResult> salvaged = batch_->Salvage();
  const auto* failure = std::get_if<Failure>(&outcome);
  const bool final = failure == nullptr || failure->retry == Failure::Retry::kNever;
  TxnResult* result = std::get_if<TxnResult>(&outcome);
  if (result == nullptr && final && salvaged) result = &*salvaged;
  const bool in_doubt = batch_->in_doubt();

  Schedule();  // First, so that etcd works on the next batch while this one's callers are told.
  for (std::size_t i = 0; i < members_.size(); ++i) {
    Put* put = members_[i];
    if (put == nullptr) continue;
    if (result != nullptr) {
      put->Finish(
          TxnResult{true, {std::move(result->results[i])}, result->revision, result->details_lost});
    } else if (final && !in_doubt && members_.size() > 1) {
      put->alone_ = true;
    } else if (final || put->ready()) {
      put->unknown_ = final && in_doubt;
      put->Finish(*failure);
    }
  }
  if (final || (!in_doubt && !salvaged)) Dissolve();
}

void Batcher::Dissolve() {
  attempt_.Cancel();
  batch_.reset();
  for (Put* put : std::exchange(members_, {})) {
    if (put != nullptr) put->batched_ = false;
  }
}

}  // namespace muster::etcd
