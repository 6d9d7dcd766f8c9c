#include "muster/registry.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "base/log.h"
#include "base/text.h"
#include "recipes/acquisition.h"
#include "recipes/names.h"
#include "recipes/range_cache.h"
#include "recipes/waiting.h"
#include "store/access.h"
#include "store/await.h"

namespace muster {
namespace {

using Instances = std::vector<ServiceInstance>;

constexpr Duration kPauseAfterRefusal{2'000};

Instances InstancesAmong(const core::KeyMap& keys) {
  Instances instances;
  for (const auto& [key, kv] : keys) {
    if (!recipes::IsAddress(key)) continue;
    instances.push_back({static_cast<int>(instances.size()), kv.value, key});
  }
  return instances;
}

// Other tools keep other keys beside the entries, so one is no error. But it may be why a wait
// lasts.
std::string Skipped(const core::KeyMap& keys, const std::string& service) {
  for (const auto& [key, kv] : keys) {
    if (recipes::IsAddress(key)) continue;
    return "; the key " + core::Quote(service + "/" + key) + " names no address";
  }
  return "";
}

struct Entry {
  std::string service;
  std::string address;
  std::string id;

  std::string Name() const {
    return absl::StrCat("the entry for ", address, " in service ", core::Quote(service));
  }
};

// Only a first registration replaces what it finds. One that comes back waits for the key to be
// free, or two for one address would take it from each other for ever.
class Publishing final : public recipes::Acquisition {
 public:
  Publishing(const core::Client& client, Entry entry, bool replace)
      : Acquisition(client), entry_(std::move(entry)), replace_(replace) {}

 private:
  void Contend() override {
    Halt();
    const LeaseId lease = leased_key().lease().id;
    const Op read = Op::Read(KeyRange::Key(entry_.address));
    Txn txn{.then = {Op::Put(entry_.address, entry_.id, lease), read}, .otherwise = {read}};
    if (!replace_) txn.when = {Condition::Absent(entry_.address)};
    write_ = client().Commit(std::move(txn), Delivery::kAtLeastOnce, {},
                             [this, lease](const absl::StatusOr<TxnResult>& result) {
                               if (!result.ok())
                                 return Fail(core::WithContext(result.status(), entry_.Name()));
                               const KeyValue* kv =
                                   recipes::Found(*result, result->succeeded ? 1 : 0);
                               if (kv == nullptr || kv->lease != lease) return StandBy();
                               leased_key().Guard(entry_.address, kv->create_revision);
                               Win();
                             });
  }

  void StandBy() {
    other_.emplace(client(), KeyRange::Key(entry_.address), [this](const absl::Status& status) {
      if (!status.ok()) return Fail(status);
      // An earlier attempt may land after the other entry has gone.
      const core::KeyMap& keys = other_->keys();
      if (keys.empty() || keys.begin()->second.lease == leased_key().lease().id) Contend();
    });
  }

  void Halt() override {
    write_.Cancel();
    other_.reset();
  }

  std::string Awaited() const override {
    return entry_.Name() + (other_ ? ", which somebody else has written" : "");
  }

  Entry entry_;
  bool replace_;
  core::Pending write_;
  std::optional<recipes::RangeCache> other_;
};

}  // namespace

class Registration::Impl {
 public:
  Impl(Store store, Entry entry, std::chrono::seconds ttl)
      : store_(std::move(store)),
        client_(core::Access::ClientOf(store_).WithPrefix(entry.service + "/")),
        entry_(std::move(entry)),
        ttl_(ttl) {}

  core::Connection& connection() const { return client_.connection(); }

  // The rest run on the loop.
  core::Pending Start(const CallOptions& call, Done<core::Nothing> done) {
    return recipes::Acquisition::Run(
        std::make_unique<Publishing>(client_, entry_, /*replace=*/true),
        {.ttl = ttl_, .call = call},
        [this, done = std::move(done)](absl::StatusOr<LeasedKeyPtr> leased_key) mutable {
          if (!leased_key.ok()) return std::move(done)(leased_key.status());
          Keep(*std::move(leased_key));
          std::move(done)(core::Nothing{});
        });
  }

  bool registered() const { return leased_key_->state() == Session::State::kAlive; }

  core::Pending Close(const CallOptions& call, Done<core::Nothing> done) {
    changes_.Cancel();
    comeback_.Cancel();
    return leased_key_->Release(call, std::move(done));
  }

  void Shutdown() {
    changes_.Cancel();
    comeback_.Cancel();
    leased_key_.reset();
  }

 private:
  using LeasedKeyPtr = std::unique_ptr<recipes::LeasedKey>;

  void Keep(LeasedKeyPtr leased_key) {
    leased_key_ = std::move(leased_key);
    changes_ = leased_key_->OnChange([this](Session::State state) {
      if (state != Session::State::kLost || connection().closed()) return;
      core::Log(LogLevel::kWarning,
                absl::StrCat("lost ", entry_.Name(), ": ", leased_key_->why_lost().message()));
      ComeBack();
    });
  }

  void ComeBack() {
    const HoldOptions options{.ttl = ttl_, .call = {.retry = client_.Persistent().policy()}};
    comeback_ = recipes::Acquisition::Run(
        std::make_unique<Publishing>(client_, entry_, /*replace=*/false), options,
        [this](absl::StatusOr<LeasedKeyPtr> leased_key) {
          if (leased_key.ok()) {
            core::Log(LogLevel::kInfo, "restored " + entry_.Name());
            return Keep(*std::move(leased_key));
          }
          if (connection().closed()) return;
          connection().retry_log().Log(client_.loop().Now(), LogLevel::kError,
                                       core::MessageOf(leased_key.status()));
          comeback_ = client_.loop().After(kPauseAfterRefusal, [this] { ComeBack(); });
        });
  }

  Store store_;
  core::Client client_;
  Entry entry_;
  std::chrono::seconds ttl_;
  LeasedKeyPtr leased_key_;  // The latest, which may be lost.
  core::Pending changes_;
  core::Pending comeback_;
};

Registration::Registration(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
Registration::Registration(Registration&& other) noexcept = default;
Registration& Registration::operator=(Registration&& other) noexcept = default;
Registration::~Registration() = default;

bool Registration::registered() const {
  bool registered = false;
  if (!impl_ || impl_->connection().forked()) return registered;
  impl_->connection().loop().Run([&] { registered = impl_->registered(); });
  return registered;
}

absl::Status Registration::Close(const CallOptions& options) {
  if (!impl_) return absl::OkStatus();
  const auto close = [&](Done<core::Nothing> done) {
    return impl_->Close(options, std::move(done));
  };
  return core::Await<core::Nothing>(impl_->connection(), close).status();
}

absl::StatusOr<Registry> Registry::Create(const Store& store, std::string_view service) {
  if (service.size() > 1 && service.ends_with('/')) service.remove_suffix(1);
  if (absl::Status check = recipes::CheckName(store, "service", service); !check.ok()) return check;
  return Registry(store, std::string(service));
}

Registry::Registry(Store store, std::string service)
    : store_(std::move(store)), service_(std::move(service)) {}

absl::StatusOr<Registration> Registry::Register(std::string_view address,
                                                const RegisterOptions& options) const {
  const absl::StatusOr<std::string> parsed = recipes::ParseAddress(address);
  if (!parsed.ok()) return parsed.status();
  core::Connection& connection = *core::Access::ConnectionOf(store_);
  auto impl = core::MakeOnLoop<Registration::Impl>(
      connection, store_, Entry{service_, *parsed, options.id.value_or(*parsed)}, options.ttl);
  const auto started = core::Await<core::Nothing>(connection, [&](Done<core::Nothing> done) {
    return impl->Start(recipes::AsRequest(core::Access::ClientOf(store_), options.call),
                       std::move(done));
  });
  if (!started.ok()) return started.status();
  return Registration(std::move(impl));
}

absl::StatusOr<Instances> Registry::List(const CallOptions& options) const {
  return recipes::Read<Instances>({store_, service_ + "/"}, options, InstancesAmong);
}

absl::StatusOr<Instances> Registry::WaitFor(int count, const CallOptions& options) const {
  if (count < 0) {
    return absl::InvalidArgumentError(absl::StrCat("cannot wait for ", count, " instances"));
  }
  const auto enough = [&](const core::KeyMap& keys) -> absl::StatusOr<Instances> {
    Instances instances = InstancesAmong(keys);
    if (std::ssize(instances) >= count) return instances;
    return recipes::NotYet(absl::StrCat(count, count == 1 ? " instance" : " instances",
                                        " of service ", core::Quote(service_), ", which has ",
                                        instances.size(), Skipped(keys, service_)));
  };
  return recipes::Read<Instances>({store_, service_ + "/"}, options, enough);
}

Subscription Registry::Subscribe(
    absl::AnyInvocable<void(absl::StatusOr<Instances>)> callback) const {
  return recipes::Follow<Instances>({store_, service_ + "/"}, InstancesAmong, std::move(callback));
}

}  // namespace muster
