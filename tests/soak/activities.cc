#include "soak/activities.h"

#include <fcntl.h>

#include <atomic>
#include <future>
#include <latch>
#include <thread>

#include "muster/election.h"
#include "muster/etcd_client.h"
#include "muster/lock.h"
#include "muster/parameter_servers.h"
#include "muster/registry.h"
#include "muster/session.h"
#include "support/descriptor.h"
#include "support/eventually.h"

namespace muster::soak {
namespace {

using namespace std::chrono_literals;

void Await(const std::function<bool()>& condition, const char* otherwise) {
  if (!test::Eventually(condition)) throw CallFailed(otherwise);
}

// Deletes a step's keys, also after the step has failed.
class Scratch {
 public:
  Scratch(const Store& store, int number)
      : view(store.WithPrefix("step" + std::to_string(number) + "/")) {}
  ~Scratch() { view.DeletePrefix("").IgnoreError(); }

  const Store view;
};

class CallsActivity : public Activity {
 public:
  explicit CallsActivity(Store store) : store_(store) {}

  void Step(int number) override {
    const Scratch scratch(store_, number);
    const Store& view = scratch.view;
    Count();
    PutTogether(view);
    Require(Must(view.GetPrefix("burst/")).count == kBurst, "an acknowledged put is missing");
    int scanned = 0;
    Must(view.Scan(KeyRange::Prefix("burst/"), [&](const KeyValue&) { return ++scanned < 2; }));

    const Lease lease = Must(view.GrantLease(10s));
    const Txn create{.when = {Condition::Absent("leased")},
                     .then = {Op::Put("leased", std::string(4096, 'x'), lease.id)}};
    Require(Must(view.Commit(create)).succeeded, "a transaction met its own write");
    Must(view.RefreshLease(lease.id));
    Must(view.TimeToLive(lease.id, {.keys = true}));
    Must(view.RevokeLease(lease.id));
    Require(!Must(view.Get("leased")).kv, "a key outlived its lease");

    Must(view.Put("again", "v", {.delivery = Delivery::kAtLeastOnce}));
    Must(view.Delete("again", {.previous = true}));
    // The ways to fail, which must leave nothing behind either.
    Require(!view.Put("late", "v", {.lease = lease.id}).ok(), "a revoked lease took a key");
    std::stop_source stop;
    view.GetAsync("stopped", {.call = {.stop = stop.get_token()}}, [](const auto&) {});
    stop.request_stop();
    view.Get("hurried", {.call = {.timeout = 1ms}}).IgnoreError();
  }

 private:
  static constexpr int kBurst = 4;

  // The faults lose replies to this write. Its version tells how often it applied.
  void Count() {
    const std::optional<KeyValue> before = Must(store_.Get("counter")).kv;
    const std::string next = std::to_string(before ? before->version + 1 : 1);
    Require(!before || before->value == std::to_string(before->version), "a write applied twice");
    const auto expected = before ? std::optional<std::string_view>(before->value) : std::nullopt;
    Require(Must(store_.CompareAndSwap("counter", expected, next)).swapped,
            "the only writer's swap was refused");
  }

  static void PutTogether(const Store& view) {
    std::vector<std::future<absl::Status>> puts;
    for (int i = 0; i < kBurst; ++i) {
      std::promise<absl::Status> put;
      puts.push_back(put.get_future());
      view.PutAsync(
          "burst/" + std::to_string(i), "v", {},
          [put = std::move(put)](const auto& result) mutable { put.set_value(result.status()); });
    }
    for (auto& put : puts) Must(put.get());
  }

  const Store store_;
};

class WatchesActivity : public Activity {
 public:
  explicit WatchesActivity(Store store)
      : store_(store),
        lasting_(store.Subscribe(KeyRange::Prefix(""), {}, [this](const auto& update) {
          if (update.ok()) seen_ = update->revision;
        })) {}

  void Step(int number) override {
    const Scratch scratch(store_, number);
    const Store& view = scratch.view;
    const Subscription state = view.SubscribeToState([](const ConnectionState&) {});
    const Subscription pushed = view.Subscribe(KeyRange::Key("key"), {}, [](const auto&) {});
    Watcher pulled = view.Watch(KeyRange::Prefix(""));
    Watcher never_read = view.Watch(KeyRange::Prefix(""), {.max_buffered_bytes = 1});
    view.Watch(KeyRange::Key("dropped at once")).Cancel();
    Must(pulled.Next(kWait));
    const Revision written = Must(view.Put("key", "value")).revision;
    while (Must(pulled.Next(kWait)).revision < written) {
    }
    Await([&] { return seen_ >= written; }, "the lasting watch has stopped");
  }

 private:
  const Store store_;
  std::atomic<Revision> seen_ = 0;
  const Subscription lasting_;
};

class SessionsActivity : public Activity {
 public:
  explicit SessionsActivity(Store store) : store_(store), lasting_(Must(Session::Create(store))) {}

  void Step(int number) override {
    if (lasting_.state() == Session::State::kLost) {
      lasting_ = Must(Session::Create(store_));
      throw CallFailed("the lasting session was lost");
    }
    const bool abandon = number % 10 == 0;
    Session session = Must(Session::Create(store_, {.ttl = abandon ? 2s : 10s}));
    const Subscription state = session.Subscribe([](Session::State) {});
    const Subscription lasting_state = lasting_.Subscribe([](Session::State) {});
    Must(store_.Put(std::to_string(number), "v",
                    {.lease = session.lease().id, .call = {.stop = lasting_.lost()}}));
    if (!abandon) Must(session.Close());
  }

 private:
  const Store store_;
  Session lasting_;
};

class HoldsActivity : public Activity {
 public:
  explicit HoldsActivity(Store store) : store_(store) { Must(store.Put("/ps_desired", "1")); }

  void Step(int number) override {
    const std::string name = "name" + std::to_string(number);
    if (number % 3 == 0) {
      const Lock lock = Must(Lock::Create(store_, name));
      HandOver([&](const HoldOptions& options) { return lock.Acquire(options); });
    } else if (number % 3 == 1) {
      const Election election = Must(Election::Create(store_, name));
      const Subscription observer = election.Subscribe([](const auto&) {});
      HandOver([&](const HoldOptions& options) { return election.Campaign("me", options); });
    } else {
      const ParameterServers servers(store_);
      const Subscription observer = servers.Subscribe([](const auto&) {});
      HandOver([&](const HoldOptions& options) { return servers.Claim(name + ":1", options); });
    }
  }

 private:
  // One contender holds, one gives up, and one takes over and is dropped without a release.
  template <class Acquire>
  static void HandOver(Acquire acquire) {
    Hold first = Must(acquire({.call = kWait}));
    auto waiter = std::async(std::launch::async, [&] { return acquire({.call = kWait}); });
    const bool got_in = acquire({.call = {.timeout = 30ms}}).ok();
    Require(!got_in || first.state() != Hold::State::kAlive, "there were two holders");
    Must(first.Release());
    Require(Must(waiter.get()).fencing_token() > first.fencing_token(),
            "a later holder has no larger token");
  }

  const Store store_;
};

class RegistrationsActivity : public Activity {
 public:
  explicit RegistrationsActivity(Store store)
      : store_(store),
        registry_(Must(Registry::Create(store, "api"))),
        lasting_(Must(registry_.Register("lasting:1"))),
        observer_(registry_.Subscribe([](const auto&) {})) {}

  void Step(int number) override {
    if (number % 4 == 0) Must(store_.Delete("api/lasting:1"));  // It has to come back.
    Registration entry = Must(registry_.Register("host" + std::to_string(number) + ":1"));
    Must(registry_.WaitFor(2, kWait));
    if (number % 2 == 0) Must(entry.Close());
  }

 private:
  const Store store_;
  const Registry registry_;
  const Registration lasting_;
  const Subscription observer_;
};

class LeakActivity : public Activity {
 public:
  explicit LeakActivity(Store store) : store_(store) {}
  ~LeakActivity() override { end_.count_down(); }

  void Step(int number) override {
    for (int i = 0; i < 3; ++i) {
      const std::string key = std::to_string(number) + "/" + std::to_string(i);
      Must(store_.Put(key, "v", {.lease = Must(store_.GrantLease(1h)).id}));
      kept_.push_back({store_.Watch(KeyRange::Key(key)), std::string(100'000, 'x'),
                       test::Descriptor(open("/dev/null", O_RDONLY | O_CLOEXEC)),
                       std::jthread([this] { end_.wait(); })});
    }
  }

 private:
  struct Kept {
    Watcher watcher;
    std::string memory;
    test::Descriptor file;
    std::jthread thread;
  };

  const Store store_;
  std::latch end_{1};
  std::vector<Kept> kept_;
};

class StallActivity : public Activity {
 public:
  explicit StallActivity(Store store) : store_(store) {}
  void Step(int /*number*/) override { Must(ParameterServers(store_).WaitForCount()); }

 private:
  const Store store_;
};

}  // namespace

Store NewClient(const Endpoints& endpoints, bool batch_puts) {
  return Must(RetryingEtcdClient::Create({.endpoints = endpoints, .batch_puts = batch_puts}));
}

std::unique_ptr<Activity> Calls(Store store) { return std::make_unique<CallsActivity>(store); }
std::unique_ptr<Activity> Watches(Store store) { return std::make_unique<WatchesActivity>(store); }
std::unique_ptr<Activity> Sessions(Store store) {
  return std::make_unique<SessionsActivity>(store);
}
std::unique_ptr<Activity> Holds(Store store) { return std::make_unique<HoldsActivity>(store); }
std::unique_ptr<Activity> Registrations(Store store) {
  return std::make_unique<RegistrationsActivity>(store);
}
std::unique_ptr<Activity> PlantedLeak(Store store) { return std::make_unique<LeakActivity>(store); }
std::unique_ptr<Activity> PlantedStall(Store store) {
  return std::make_unique<StallActivity>(store);
}

}  // namespace muster::soak
