#include "etcd/receipts.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/log.h"
#include "base/text.h"
#include "etcd/classify.h"
#include "muster_wire.pb.h"
#include "store/connection.h"
#include "store/retry.h"

namespace muster::etcd {
namespace {

using core::Failure;
using core::Outcome;
using core::Pending;

// How long receipts outlive a client that vanished. Settling works without them, from history.
constexpr std::chrono::seconds kTtl{10};
constexpr std::size_t kMaxIdle = 1024;
constexpr Duration kForbiddenFor{60'000};

}  // namespace

class Receipts::Creation {
 public:
  Creation(Receipts& receipts, const core::Attempt& attempt, core::Reply<Slot> reply)
      : receipts_(receipts), attempt_(attempt), reply_(std::move(reply)) {
    Begin();
  }
  Creation(const Creation&) = delete;
  Creation& operator=(const Creation&) = delete;
  ~Creation() {
    if (orphaned_) receipts_.Retire(slot_.key);
  }

 private:
  void Begin() {
    if (receipts_.lease_ != LeaseId::kNone) return Put();
    step_ = receipts_.lease_waiters_.Add([this](const std::optional<Failure>& failure) {
      if (failure) return std::exchange(reply_, nullptr)(*failure);
      Put();
    });
    receipts_.GrantLease(attempt_);
  }

  void Put() {
    slot_.lease = receipts_.lease_;
    const auto lease = static_cast<std::int64_t>(slot_.lease);
    slot_.key =
        absl::StrCat(receipts_.directories_.front(), absl::Hex(lease), "/", ++receipts_.created_);
    auto request = std::make_shared<wire::PutRequest>();
    request->set_key(slot_.key);
    request->set_lease(lease);
    step_ = receipts_.rpc_.Call<wire::PutResponse>(
        {.method = Method::kPut, .request = request, .attempt = attempt_, .sent = &orphaned_},
        [this](Outcome<wire::PutResponse> outcome) { Answered(std::move(outcome)); });
  }

  void Answered(Outcome<wire::PutResponse> outcome) {
    if (const auto* response = std::get_if<wire::PutResponse>(&outcome)) {
      orphaned_ = false;
      slot_.revision = response->header().revision();
      slot_.epoch = response->header().cluster_id();
      return std::exchange(reply_, nullptr)(std::move(slot_));
    }
    Failure& failure = *std::get_if<Failure>(&outcome);
    orphaned_ = std::exchange(failure.maybe_applied, false);
    if (Classify(failure.status) == Fault::kDenied &&
        (!slot_.key.starts_with(receipts_.directories_.front()) || receipts_.UseNextDirectory())) {
      return Begin();
    }
    if (IsLeaseLost(failure.status)) {
      receipts_.ForgetLease(slot_.lease);
      failure.status = absl::UnavailableError("the lease of the write receipts had expired");
      failure.retry = Failure::Retry::kNow;
    }
    std::exchange(reply_, nullptr)(std::move(failure));
  }

  Receipts& receipts_;
  core::Attempt attempt_;
  core::Reply<Slot> reply_;
  Slot slot_;
  bool orphaned_ = false;  // The key may exist with nobody to use it.
  Pending step_;
};

Receipts::Receipts(core::Connection& connection, RpcClient& rpc,
                   const std::vector<std::string>& prefixes)
    : client_(core::Client(connection, {}, {}).Persistent()), rpc_(rpc) {
  for (std::string prefix : prefixes) {
    hidden_.Add(prefix);
    // So that clients with other prefixes know these keys for receipts too.
    if (!prefix.ends_with(kReceiptDirectory)) {
      prefix += kReceiptDirectory.substr(prefix.ends_with('/') ? 1 : 0);
    }
    directories_.push_back(std::move(prefix));
  }
}

std::optional<Slot> Receipts::TakeIdle() {
  if (idle_.empty()) return std::nullopt;
  Slot slot = std::move(idle_.back());
  idle_.pop_back();
  return slot;
}

Pending Receipts::Create(const core::Attempt& attempt, core::Reply<Slot> reply) {
  return Pending([creation = std::make_unique<Creation>(*this, attempt, std::move(reply))] {});
}

void Receipts::GrantLease(const core::Attempt& attempt) {
  if (granting_) return;
  const Lease wanted{core::RandomLeaseId(client_.loop()), kTtl};
  granting_ = client_.connection().backend().Grant(
      wanted, attempt, [this, asked = client_.loop().Now()](Outcome<Lease> outcome) {
        granting_.Cancel();
        if (auto* failure = std::get_if<Failure>(&outcome)) {
          failure->maybe_applied = false;
          return lease_waiters_.NotifyOnce(std::move(*failure));
        }
        const Lease lease = *std::get_if<Lease>(&outcome);
        lease_ = lease.id;
        keeper_ = client_.KeepAlive({lease, asked}, [this, lease](Session::State state) {
          if (state == Session::State::kLost && !client_.connection().closed()) {
            ForgetLease(lease.id);
          }
        });
        lease_waiters_.NotifyOnce(std::nullopt);
      });
}

void Receipts::ForgetLease(LeaseId lease) {
  if (lease != lease_) return;
  lease_ = LeaseId::kNone;
  idle_.clear();
  keeper_.Cancel();
}

void Receipts::Return(Slot slot) {
  if (slot.lease != lease_) return;
  if (idle_.size() >= kMaxIdle || !slot.key.starts_with(directories_.front()))
    return Retire(slot.key);
  idle_.push_back(std::move(slot));
}

void Receipts::Retire(const std::string& key) {
  if (client_.connection().closed()) return;
  auto request = std::make_shared<wire::DeleteRangeRequest>();
  request->set_key(key);
  using Response = wire::DeleteRangeResponse;
  retiring_[key] = core::Repeat<Response>(
      client_, {}, "Removal of a write receipt",
      [this, request](const core::Attempt& attempt, bool, core::Reply<Response> reply) {
        return rpc_.Call<Response>({Method::kDeleteRange, request, attempt}, std::move(reply));
      },
      [this, key](const absl::StatusOr<Response>& /*either*/) {
        const auto done = retiring_.extract(key);
      });
}

void Receipts::FoundStale(const Slot& slot) {
  Retire(slot.key);
  for (const Slot& idle : std::exchange(idle_, {})) Retire(idle.key);
}

bool Receipts::permitted() const { return client_.loop().Now() >= forbidden_until_; }

bool Receipts::UseNextDirectory() {
  if (directories_.size() == 1) return false;
  directories_.erase(directories_.begin());
  idle_.clear();
  return true;
}

void Receipts::Forbid() {
  if (UseNextDirectory()) return;
  forbidden_until_ = client_.loop().Now() + kForbiddenFor;
  WarnUnguarded(
      "this user may not read and write there; set receipt_prefix, or a directory in the URL, "
      "inside the user's own prefix");
}

void Receipts::WarnUnguarded(const char* why) {
  if (std::find(warnings_.begin(), warnings_.end(), why) != warnings_.end()) return;
  warnings_.push_back(why);
  core::Log(
      LogLevel::kWarning,
      absl::StrCat("writing at most once, so a lost reply will mean \"outcome unknown\": no ",
                   "receipt can be kept under ", core::Quote(directories_.front()), ": ", why));
}

Pending Receipts::TidyUp(core::Task done) {
  if (lease_ == LeaseId::kNone || rpc_.router().Current() == nullptr) return {};
  return client_.connection().backend().Revoke(
      lease_, {.timeout = client_.policy().attempt_timeout},
      [done = std::move(done)](const Outcome<core::Nothing>& /*either*/) mutable {
        std::move(done)();
      });
}

}  // namespace muster::etcd
