// muster's side of the client benchmarks. clientv3.go does the same work with Go's client.
// Usage: muster_worker WORK ENDPOINTS COUNT
#include <atomic>
#include <latch>
#include <mutex>
#include <stdexcept>

#include "measure.h"
#include "muster/etcd_client.h"
#include "muster/master.h"
#include "muster/session.h"

namespace muster::bench {
namespace {

using namespace std::chrono_literals;

// Fans 4,000 puts out to `watches` watches.
void MeasureEvents(const Store& store, int watches) {
  constexpr int kTxns = 200, kPuts = 20;
  std::latch started(watches);
  std::latch received(std::ptrdiff_t{watches} * kTxns * kPuts);
  std::vector<Subscription> subscriptions;
  for (int i = 0; i < watches; ++i) {
    subscriptions.push_back(
        store.Subscribe(KeyRange::Prefix("/events/"), {}, [&](absl::StatusOr<WatchUpdate> update) {
          if (update.value().snapshot) return started.count_down();
          received.count_down(std::ssize(update->events));
        }));
  }
  started.wait();
  Txn txn;
  for (int i = 0; i < kPuts; ++i)
    txn.then.push_back(Op::Put("/events/" + std::to_string(i), kValue));
  const auto start = Clock::now();
  for (int i = 0; i < kTxns; ++i) store.Commit(txn, {.delivery = Delivery::kAtLeastOnce}).value();
  received.wait();
  std::cout << "per_second " << watches * kTxns * kPuts / SecondsSince(start) << '\n';
}

// As `etcdctl watch --prefix /list/ --rev=REVISION`, for one revision.
void PrintEvents(const Store& store, Revision revision) {
  Watcher watcher = store.Watch(KeyRange::Prefix("/list/"), {.after = revision - 1});
  const WatchUpdate update = watcher.Next().value();
  for (const Event& event : update.events) std::cout << "DELETE\n" << event.kv.key << "\n\n";
  std::cout.flush();
}

void MeasureHolding(const Store& store, int count) {
  std::latch started(count);
  std::vector<Subscription> watches;
  std::vector<Session> sessions;
  for (int i = 0; i < count; ++i) {
    watches.push_back(
        store.Subscribe(KeyRange::Key("/held/" + std::to_string(i)), {},
                        [&](const auto& update) { started.count_down(update.ok()); }));
    sessions.push_back(Session::Create(store).value());
  }
  started.wait();
  // Through two rounds of refreshes, and until gRPC has started its second timer thread.
  std::this_thread::sleep_for(8s);
  PrintFootprint();
  for (Session& session : sessions) {
    if (session.state() != Session::State::kAlive) throw std::runtime_error("a session lapsed");
    session.Close().IgnoreError();
  }
}

void MeasureListing(const Store& store, bool streaming, int thousands) {
  const KeyRange range = KeyRange::Between("/list/", "/list/" + std::to_string(1'000 + thousands));
  store.Get("connect").value();
  const auto start = Clock::now();
  std::size_t keys = 0;
  ListResult list;
  if (streaming) {
    store.Scan(range, [&](const KeyValue& /*kv*/) { return ++keys > 0; }).value();
  } else {
    list = store.List(range).value();
    keys = list.kvs.size();
  }
  std::cout << "ms " << SecondsSince(start) * 1e3 << "\nkeys " << keys << '\n';
  PrintFootprint();
}

// Says when it has joined a job of two, and again when it has idled for `seconds`.
void MeasureIdling(const Store& store, int seconds) {
  Master master = Master::Create(store, {.job = "idle", .min_peers = 2}).value();
  master.SyncPeers().value();
  std::this_thread::sleep_for(5s);
  std::cout << "joined 1" << std::endl;
  const double cpu = CpuSeconds();
  std::this_thread::sleep_for(std::chrono::seconds(seconds));
  std::cout << "cpu_percent " << (CpuSeconds() - cpu) * 100 / seconds << std::endl;
  std::this_thread::sleep_for(1s);
}

// Until it is killed, each client holds a key under a 5 s lease, and puts every 20 ms. It prints
// "ok|error CLIENT UNIX-MILLISECONDS" after each put.
void KeepWriting(const std::string& endpoints, int clients) {
  std::mutex printing;
  std::vector<std::jthread> threads;
  for (int i = 0; i < clients; ++i) {
    threads.emplace_back([&, i] {
      const auto client = RetryingEtcdClient::Create({.endpoints = {endpoints}}).value();
      const Session session = Session::Create(client, {.ttl = 5s}).value();
      client.Put("/leased/muster/" + std::to_string(i), "", {.lease = session.lease().id}).value();
      for (;; std::this_thread::sleep_for(20ms)) {
        const bool ok = client.Put("/writes/" + std::to_string(i), kValue).ok();
        const std::lock_guard lock(printing);
        std::cout << (ok ? "ok " : "error ") << i << ' '
                  << std::chrono::system_clock::now().time_since_epoch() / 1ms << std::endl;
      }
    });
  }
}

void Work(const std::string& work, const std::string& endpoints, int count) {
  if (work == "keep-writing") return KeepWriting(endpoints, count);
  const auto client =
      RetryingEtcdClient::Create({.endpoints = {endpoints}, .batch_puts = work == "put-batched"})
          .value();
  if (work == "get") {
    MeasureCalls(count, [&](const std::string& key) { client.Get(key).value(); });
  } else if (work.starts_with("put")) {
    PutOptions options;
    if (work == "put") options.delivery = Delivery::kAtMostOnce;
    MeasureCalls(count, [&](const std::string& key) { client.Put(key, kValue, options).value(); });
  } else if (work == "events") {
    MeasureEvents(client, count);
  } else if (work == "print-events") {
    PrintEvents(client, count);
  } else if (work == "hold") {
    MeasureHolding(client, count);
  } else if (work == "idle") {
    MeasureIdling(client, count);
  } else {
    MeasureListing(client, work == "scan", count);
  }
  client.Close();
}

}  // namespace
}  // namespace muster::bench

int main(int argc, char** argv) {
  const std::vector<std::string> args(argv + 1, argv + argc);
  muster::bench::Work(args.at(0), args.at(1), std::stoi(args.at(2)));
}
