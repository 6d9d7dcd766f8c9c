#include "muster/parameter_servers.h"

#include <memory>
#include <optional>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/text.h"
#include "recipes/acquisition.h"
#include "recipes/hold_state.h"
#include "recipes/names.h"
#include "recipes/range_cache.h"
#include "store/keys.h"

namespace muster {
namespace {

using Servers = std::vector<ParameterServer>;

// The other keys here are what follows this prefix.
constexpr const char* kPrefix = "/ps";
constexpr const char* kCountKey = "_desired";
constexpr int kMostServers = 32'768;

std::string KeyOf(int index) { return absl::StrCat("/", index); }

std::string Shown(const std::string& key) { return core::Quote(kPrefix + key); }

// One range for the servers and the count, so that they are always seen at one revision.
KeyRange AllKeys() { return KeyRange::Between("/", core::KeyAfter(kCountKey)); }

absl::StatusOr<int> ReadCount(const core::KeyMap& keys) {
  const auto found = keys.find(kCountKey);
  if (found == keys.end()) return recipes::NotYet("the number of servers at " + Shown(kCountKey));
  const std::string& text = found->second.value;
  int count = 0;
  if (absl::SimpleAtoi(text, &count) && count >= 1 && count <= kMostServers) return count;
  return absl::InvalidArgumentError(absl::StrCat(Shown(kCountKey), ": ", core::Quote(text),
                                                 " is not a positive number, up to ",
                                                 kMostServers));
}

absl::StatusOr<Servers> ReadServers(const core::KeyMap& keys) {
  constexpr std::size_t kMostNamed = 8;
  const absl::StatusOr<int> count = ReadCount(keys);
  if (!count.ok()) return count.status();
  Servers servers;
  std::vector<int> missing;
  for (int index = 0; index < *count; ++index) {
    const auto found = keys.find(KeyOf(index));
    if (found == keys.end()) {
      missing.push_back(index);
      continue;
    }
    absl::StatusOr<std::string> address = recipes::ParseAddress(found->second.value);
    if (!address.ok()) return core::WithContext(address.status(), Shown(found->first));
    servers.push_back({index, *std::move(address), found->second.create_revision});
  }
  if (missing.empty()) return servers;
  const std::size_t absent = missing.size();
  if (absent > kMostNamed) missing.resize(kMostNamed);
  return recipes::NotYet(absl::StrCat(absent, " of ", *count, " parameter servers (index ",
                                      absl::StrJoin(missing, ", "),
                                      absent > kMostNamed ? ", ...)" : ")"));
}

class Claiming final : public recipes::Acquisition {
 public:
  Claiming(const core::Client& client, std::string address, int& claimed)
      : Acquisition(client), address_(std::move(address)), claimed_(claimed) {}

 private:
  void Contend() override {
    cache_.emplace(client(), AllKeys(), [this](const absl::Status& status) {
      if (!status.ok()) return Fail(status);
      changed_ = true;
      if (!write_) TakeLowest();
    });
  }

  void TakeLowest() {
    changed_ = false;
    const core::KeyMap& keys = cache_->keys();
    const absl::StatusOr<int> count = ReadCount(keys);
    if (recipes::IsNotYet(count.status())) {
      awaited_ = core::MessageOf(count.status());
      return;
    }
    if (!count.ok()) return Fail(count.status());
    awaited_ = absl::StrCat("one of ", *count, " parameter server indices to be free");
    int index = 0;
    while (index < *count && keys.contains(KeyOf(index))) ++index;
    if (index < *count) return Take(index, keys.at(kCountKey).mod_revision);
    // A key that holds no server's address may never come free.
    if (const absl::Status fault = ReadServers(keys).status(); !fault.ok()) Fail(fault);
  }

  // Exactly once, or a late attempt at one index could land after another was won.
  void Take(int index, Revision count_revision) {
    write_ = client().Commit({.when = {Condition::Absent(KeyOf(index)),
                                       Condition::ModifiedAt(kCountKey, count_revision)},
                              .then = {Op::Put(KeyOf(index), address_, leased_key().lease().id)}},
                             Delivery::kExactlyOnce, {},
                             [this, index](const absl::StatusOr<TxnResult>& result) {
                               if (!result.ok()) return Fail(result.status());
                               if (result->succeeded) {
                                 claimed_ = index;
                                 leased_key().Guard(KeyOf(index), result->revision);
                                 return Win();
                               }
                               // A refusal means that the cache was behind, so a change has come
                               // or is on its way.
                               write_.Cancel();
                               if (changed_) TakeLowest();
                             });
  }

  void Halt() override {
    write_.Cancel();
    cache_.reset();
  }

  std::string Awaited() const override { return awaited_; }

  std::string address_;
  int& claimed_;
  std::string awaited_ = "a parameter server index";
  bool changed_ = false;
  core::Pending write_;
  std::optional<recipes::RangeCache> cache_;
};

}  // namespace

IndexClaim::IndexClaim(Hold hold, int index) : Hold(std::move(hold)), index_(index) {
  // Another tool may put its own address there, which keeps the create revision.
  state_->set_fence(Condition::ModifiedAt(key(), fencing_token()));
}

ParameterServers::ParameterServers(Store store) : store_(std::move(store)) {}

absl::StatusOr<int> ParameterServers::WaitForCount(const CallOptions& options) const {
  return recipes::Read<int>({store_, kPrefix, KeyRange::Key(kCountKey)}, options, ReadCount);
}

absl::StatusOr<Servers> ParameterServers::WaitForAll(const CallOptions& options) const {
  return recipes::Read<Servers>({store_, kPrefix, AllKeys()}, options, ReadServers);
}

Subscription ParameterServers::Subscribe(
    absl::AnyInvocable<void(absl::StatusOr<Servers>)> callback) const {
  return recipes::Follow<Servers>({store_, kPrefix, AllKeys()}, ReadServers, std::move(callback));
}

absl::StatusOr<IndexClaim> ParameterServers::Claim(std::string_view address,
                                                   const HoldOptions& options) const {
  const absl::StatusOr<std::string> parsed = recipes::ParseAddress(address);
  if (!parsed.ok()) return parsed.status();
  // An index is used again, so only the end of its own lease can shut out a late write.
  if (options.session != nullptr) {
    return absl::InvalidArgumentError("a claim has a lease of its own, and takes no session");
  }
  int index = 0;
  absl::StatusOr<Hold> hold =
      recipes::HoldState::Acquire(store_, kPrefix, options, [&](const core::Client& client) {
        return std::make_unique<Claiming>(client, *parsed, index);
      });
  if (!hold.ok()) return hold.status();
  return IndexClaim(*std::move(hold), index);
}

}  // namespace muster
