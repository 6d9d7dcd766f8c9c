// Uses all of the public API of version 0.1, as an application would. Every later version compiles
// and passes it unedited. Run as: public_api ETCD-HOST:PORT SCRATCH-FOLDER, with an empty etcd.
//
// It relies on nothing that may grow: no count of a struct's fields or of an enum's values, no
// function's address, and no message's wording.
#include <muster/call.h>
#include <muster/connect.h>
#include <muster/container.h>
#include <muster/election.h>
#include <muster/errors.h>
#include <muster/etcd_client.h>
#include <muster/hold.h>
#include <muster/http_server.h>
#include <muster/job.h>
#include <muster/kv.h>
#include <muster/launcher.h>
#include <muster/lock.h>
#include <muster/log.h>
#include <muster/master.h>
#include <muster/memory_store.h>
#include <muster/parameter_servers.h>
#include <muster/registry.h>
#include <muster/session.h>
#include <muster/store.h>
#include <muster/testing/simulated_store.h>
#include <muster/version.h>
#include <muster/watch.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <future>
#include <iostream>
#include <set>
#include <thread>
#include <type_traits>

#define EXPECT(...) Expect(static_cast<bool>(__VA_ARGS__), __LINE__, #__VA_ARGS__)

// Its own names hide any that muster gains.
namespace user {
namespace {

using namespace muster;
using namespace std::chrono_literals;
using Strings = std::vector<std::string>;

void Expect(bool holds, int line, const char* text) {
  if (holds) return;
  std::cerr << "line " << line << ": expected " << text << std::endl;
  std::_Exit(1);
}

const CallOptions kWait{.timeout = 60s};

template <class Condition>
bool Soon(Condition holds) {
  for (int i = 0; i < 6'000 && !holds(); ++i) std::this_thread::sleep_for(10ms);
  return holds();
}

// What an asynchronous call completes with. The callback can only be moved.
template <class Callback, class Result, class Start>
Result Completion(Start start) {
  std::promise<Result> promise;
  std::future<Result> result = promise.get_future();
  start(Callback([promise = std::move(promise)](Result outcome) mutable {
    promise.set_value(std::move(outcome));
  }));
  return result.get();
}

template <class T, class Start>
T Async(Start start) {
  return Completion<Done<T>, absl::StatusOr<T>>(start).value();
}

template <class Start>
bool AsyncOk(Start start) {
  return Completion<StatusDone, absl::Status>(start).ok();
}

// Whether a subscription comes to report something that is `wanted`.
template <class Subscribe, class Wanted>
bool Reports(Subscribe subscribe, Wanted wanted) {
  std::atomic<bool> seen = false;
  Subscription subscription;
  subscription = subscribe([&, owned = std::make_unique<int>()](auto news) {
    if (wanted(news)) seen = true;
  });
  const bool reported = Soon([&] { return seen.load(); });
  Subscription(std::move(subscription)).Cancel();
  return reported;
}

// Move-constructs and move-assigns.
template <class T>
T Moved(T handle) {
  static_assert(std::is_nothrow_move_constructible_v<T> && std::is_nothrow_move_assignable_v<T>);
  T other(std::move(handle));
  handle = std::move(other);
  return handle;
}

template <class T>
T Copied(const T& handle) {
  T copy(handle);
  copy = handle;
  return copy;
}

template <class Enum>
bool Distinct(std::initializer_list<Enum> values) {
  return std::set<Enum>(values).size() == values.size();
}

void Enumerations() {
  EXPECT(Distinct({Delivery::kExactlyOnce, Delivery::kAtLeastOnce, Delivery::kAtMostOnce}));
  EXPECT(Distinct({SortBy::kKey, SortBy::kCreateRevision, SortBy::kModRevision, SortBy::kVersion,
                   SortBy::kValue}));
  EXPECT(Distinct({Order::kAscending, Order::kDescending}));
  using Field = Condition::Field;
  EXPECT(Distinct({Field::kValue, Field::kVersion, Field::kCreateRevision, Field::kModRevision}));
  using Relation = Condition::Relation;
  EXPECT(Distinct({Relation::kEqual, Relation::kNotEqual, Relation::kLess, Relation::kGreater}));
  EXPECT(Distinct({Op::Kind::kRead, Op::Kind::kPut, Op::Kind::kDelete}));
  EXPECT(Distinct({Event::Type::kPut, Event::Type::kDelete}));
  using Phase = ConnectionState::Phase;
  EXPECT(Distinct({Phase::kIdle, Phase::kConnecting, Phase::kConnected, Phase::kDegraded,
                   Phase::kDisconnected, Phase::kClosed}));
  EXPECT(Distinct({Session::State::kAlive, Session::State::kInDoubt, Session::State::kLost}));
  EXPECT(Distinct(
      {LogLevel::kDebug, LogLevel::kInfo, LogLevel::kWarning, LogLevel::kError, LogLevel::kOff}));
  EXPECT(Distinct({RankOrder::kStable, RankOrder::kAddress}));
  EXPECT(
      Distinct({JobState::kPending, JobState::kRunning, JobState::kCompleted, JobState::kFailed}));
  using Reason = Change::Reason;
  EXPECT(
      Distinct({Reason::kPeerLost, Reason::kPeerLeft, Reason::kPeerReplaced, Reason::kPeerWaiting,
                Reason::kRestartRequested, Reason::kWorkerFailed, Reason::kLeaseLost,
                Reason::kStoreReset, Reason::kStoreError, Reason::kSuperseded, Reason::kJobEnded}));
  EXPECT(Distinct({ContainerState::kNotStarted, ContainerState::kRunning,
                   ContainerState::kCompleted, ContainerState::kFailed}));
  EXPECT(Distinct({LogStream::kStdout, LogStream::kStderr}));
  EXPECT(Distinct({Fault::kRefuse, Fault::kLoseRequest, Fault::kLoseReply, Fault::kLateRequest}));
  EXPECT(Distinct({RequestKind::kAny, RequestKind::kRead, RequestKind::kWrite, RequestKind::kLease,
                   RequestKind::kWatch}));
}

void Keys(const Store& store) {
  const std::stop_source never;
  const CallOptions call{.timeout = kForever,
                         .stop = never.get_token(),
                         .retry = RetryPolicy{.initial_backoff = Duration(10),
                                              .max_backoff = 1s,
                                              .multiplier = 1.5,
                                              .jitter = 0.1,
                                              .attempt_timeout = 10s,
                                              .total_timeout = 1min,
                                              .max_attempts = 100,
                                              .delivery = Delivery::kExactlyOnce}};
  const Revision first = store.Put("k/a", "1").value().revision;
  const WriteResult put = store
                              .Put("k/a", "2",
                                   {.lease = LeaseId::kNone,
                                    .previous = true,
                                    .delivery = Delivery::kExactlyOnce,
                                    .call = call})
                              .value();
  EXPECT(put.previous.at(0).value == "1" && put.deleted == 0 && !put.details_lost);
  const GetResult got = store.Get("k/a", {.call = call}).value();
  EXPECT(got.revision >= put.revision);
  EXPECT(got.kv == KeyValue{.key = "k/a",
                            .value = "2",
                            .create_revision = first,
                            .mod_revision = put.revision,
                            .version = 2,
                            .lease = LeaseId::kNone});
  EXPECT(!store.Get("absent").value().kv);

  EXPECT(store.CompareAndSwap("k/b", std::nullopt, "1").value().swapped);
  EXPECT(store.CompareAndSwap("k/b", "0", "2").value().current->value == "1");
  const CasResult swap = store.CompareAndSwap("k/b", "1", "2", {.previous = true}).value();
  EXPECT(swap.previous->value == "1" && swap.revision > put.revision && !swap.details_lost);

  const KeyRange range = KeyRange::Between("k/a", "k/c");
  EXPECT(range.first() == "k/a" && range.limit() == "k/c" && range.Contains("k/b"));
  EXPECT(Copied(range) == range && KeyRange::From("k") != KeyRange::Key("k"));
  const ListResult list = store
                              .List(range, {.limit = 1,
                                            .sort_by = SortBy::kKey,
                                            .order = Order::kDescending,
                                            .keys_only = true,
                                            .count_only = false,
                                            .skip_first = false,
                                            .call = call})
                              .value();
  EXPECT(list.kvs.at(0).key == "k/b" && list.more && list.count == 2 && list.revision > 0);
  EXPECT(store.List(KeyRange::Prefix("k/")).value().kvs == store.GetPrefix("k/").value().kvs);
  EXPECT(store.GetPrefix("k/", {.count_only = true}).value().count == 2);
  int scanned = 0;
  EXPECT(store.Scan(range, [&](const KeyValue&) { return ++scanned > 0; }).ok() && scanned == 2);
  const auto stop_at_once = [](const KeyValue&) { return false; };
  EXPECT(store.Scan(range, stop_at_once, {.keys_only = true, .call = call}).value() > 0);

  const Txn txn{
      .when = {Condition::Absent("k/c"), Condition::Present("k/a"), Condition::ValueIs("k/a", "2"),
               Condition::CreatedAt("k/a", first), Condition::ModifiedAt("k/a", put.revision),
               Condition{.range = range,
                         .field = Condition::Field::kVersion,
                         .relation = Condition::Relation::kGreater,
                         .value = "",
                         .number = 1}},
      .then = {Op::Put("k/c", "1"), Op::Put("k/d", "1", LeaseId::kNone),
               Op::Read(range, Query{.limit = 1,
                                     .sort_by = SortBy::kModRevision,
                                     .order = Order::kAscending,
                                     .keys_only = false,
                                     .count_only = false,
                                     .max_create_revision = swap.revision}),
               Op{.kind = Op::Kind::kDelete,
                  .range = KeyRange::Key("k/b"),
                  .value = "",
                  .lease = LeaseId::kNone,
                  .previous = true,
                  .query = {}}},
      .otherwise = {Op::Read(range), Op::Delete(KeyRange::Key("k/d"))}};
  const TxnResult done = store.Commit(txn).value();
  const OpResult& read = done.results.at(2);
  EXPECT(done.succeeded && done.revision > swap.revision && !done.details_lost);
  EXPECT(read.kvs.at(0).key == "k/a" && read.count == 2 && read.more);
  EXPECT(done.results.at(3).deleted == 1);
  const WriteOptions write{.previous = true, .delivery = Delivery::kExactlyOnce, .call = call};
  EXPECT(!store.Commit(txn, write).value().succeeded);

  EXPECT(store.Delete("k/a").value().deleted == 1 && store.Delete("k/a", write).ok());
  EXPECT(store.DeleteRange(range).value().deleted == 0 && store.DeleteRange(range, write).ok());
  EXPECT(store.DeletePrefix("k/", write).value().previous.size() == 1);
  EXPECT(store.DeletePrefix("k/").ok());

  EXPECT(store.WithDirectory().Put("view", "1").ok() && store.Get("/backends/view").value().kv);
  EXPECT(store.WithDirectory("backends").Get("view").value().kv);
  EXPECT(Copied(store).WithPrefix("/backends/").WithRetry({}).Get("view").value().kv);
}

void AsynchronousCalls(const Store& store) {
  const KeyRange all = KeyRange::Prefix("a/");
  Async<WriteResult>([&](auto done) { store.PutAsync("a/1", "1", {}, std::move(done)); });
  EXPECT(Async<GetResult>([&](auto done) { store.GetAsync("a/1", {}, std::move(done)); }).kv);
  EXPECT(Async<CasResult>([&](auto done) {
           store.CompareAndSwapAsync("a/1", "1", "2", {}, std::move(done));
         }).swapped);
  Async<TxnResult>([&](auto done) {
    store.CommitAsync({.then = {Op::Put("a/2", ""), Op::Put("a/3", "")}}, {}, std::move(done));
  });
  const auto list = [&](auto done) { store.ListAsync(all, {}, std::move(done)); };
  const auto by_prefix = [&](auto done) { store.GetPrefixAsync("a/", {}, std::move(done)); };
  EXPECT(Async<ListResult>(list).count == 3 && Async<ListResult>(by_prefix).count == 3);
  const auto deleted = [](auto start) { return Async<WriteResult>(start).deleted; };
  EXPECT(deleted([&](auto done) { store.DeleteAsync("a/1", {}, std::move(done)); }) == 1);
  EXPECT(deleted([&](auto done) { store.DeletePrefixAsync("a/2", {}, std::move(done)); }) == 1);
  EXPECT(deleted([&](auto done) { store.DeleteRangeAsync(all, {}, std::move(done)); }) == 1);

  const LeaseId id =
      Async<Lease>([&](auto done) { store.GrantLeaseAsync(10min, {}, std::move(done)); }).id;
  Async<Lease>([&](auto done) { store.RefreshLeaseAsync(id, {}, std::move(done)); });
  Async<LeaseInfo>([&](auto done) { store.TimeToLiveAsync(id, {}, std::move(done)); });
  EXPECT(AsyncOk([&](auto done) { store.RevokeLeaseAsync(id, {}, std::move(done)); }));
}

void Leases(const Store& store) {
  const Lease lease = store.GrantLease(10min, {.id = LeaseId{42}, .call = kWait}).value();
  EXPECT(static_cast<std::int64_t>(lease.id) == 42 && lease.ttl == 10min);
  EXPECT(store.Put("leased", "", {.lease = lease.id}).ok() && store.RefreshLease(lease.id).ok());
  const LeaseInfo info = store.TimeToLive(lease.id, {.keys = true, .call = kWait}).value();
  EXPECT(info.lease.id == lease.id && info.remaining > 0s && info.keys == Strings{"leased"});
  EXPECT(store.RevokeLease(lease.id).ok() && IsLeaseLost(store.TimeToLive(lease.id).status()));
  EXPECT(IsLeaseLost(store.RefreshLease(lease.id, kWait).status()));
  EXPECT(store.RevokeLease(store.GrantLease(1min).value().id, kWait).ok());

  Session session = Moved(Session::Create(store, {.ttl = 10min, .call = kWait}).value());
  const std::stop_token lost = session.lost();
  EXPECT(session.state() == Session::State::kAlive && session.lease().ttl == 10min);
  EXPECT(Reports([&](auto callback) { return session.Subscribe(std::move(callback)); },
                 [](Session::State state) { return state == Session::State::kAlive; }));
  EXPECT(session.Close().ok() && Soon([&] { return lost.stop_requested(); }));
  EXPECT(Session::Create(store).value().Close(kWait).ok());
}

void Watches(const Store& store) {
  Watcher watcher = Moved(store.Watch(KeyRange::Prefix("w/")));
  const WatchUpdate start = watcher.Next(kWait).value();
  EXPECT(start.snapshot->empty() && start.events.empty() && !start.store_reset);
  EXPECT(store.Put("w/1", "1").ok());
  const Event event{.type = Event::Type::kPut, .kv = *store.Get("w/1").value().kv};
  const WatchOptions since{.after = start.revision, .max_buffered_bytes = 1 << 20};
  EXPECT(Reports(
      [&](auto callback) {
        return store.Subscribe(KeyRange::Key("w/1"), since, WatchCallback(std::move(callback)));
      },
      [&](const absl::StatusOr<WatchUpdate>& update) {
        return update.value().events == std::vector{event};
      }));
  watcher = store.Watch(KeyRange::Key("w/2"), since);
  watcher.Cancel();
  EXPECT(absl::IsCancelled(watcher.Next().status()));
}

void Recipes(const Store& store) {
  const HoldOptions options{.ttl = 10min, .call = kWait};
  const Lock lock = Copied(Lock::Create(store, "lock").value());
  Hold hold = Moved(lock.Acquire(options).value());
  EXPECT(hold.state() == Hold::State::kAlive && hold.why_lost().ok() && hold.lease().ttl == 10min);
  EXPECT(store.Get(hold.key()).value().kv && !hold.lost().stop_requested());
  EXPECT(store.Commit({.when = {hold.fence()}}).value().succeeded);
  EXPECT(Reports([&](auto callback) { return hold.Subscribe(std::move(callback)); },
                 [](Hold::State state) { return state == Hold::State::kAlive; }));
  EXPECT(!lock.TryAcquire().value() && !lock.TryAcquire(options).value());
  EXPECT(hold.Release().ok() && lock.Acquire().value().fencing_token() > hold.fencing_token());

  const Election election = Copied(Election::Create(store, "election").value());
  EXPECT(!election.GetLeader().value());
  Leadership leadership = Moved(election.Campaign("first", options).value());
  EXPECT(leadership.Proclaim("second").ok() && leadership.Proclaim("third", kWait).ok());
  const Leader leader{
      .value = "third", .key = leadership.key(), .fencing_token = leadership.fencing_token()};
  EXPECT(election.WaitForLeader().value() == leader && election.GetLeader(kWait).value() == leader);
  EXPECT(election.WaitForLeader(kWait).ok());
  EXPECT(Reports([&](auto callback) { return election.Subscribe(std::move(callback)); },
                 [&](const absl::StatusOr<std::optional<Leader>>& now) { return *now == leader; }));
  EXPECT(!election.TryCampaign("rival").value() && !election.TryCampaign("rival", options).value());
  hold = std::move(leadership);
  EXPECT(hold.Release(kWait).ok() && election.Campaign("next").ok());

  const Registry registry = Copied(Registry::Create(store, "api").value());
  Registration registration =
      Moved(registry.Register("node:1", {.id = "a", .ttl = 10min, .call = kWait}).value());
  const std::vector instances = {ServiceInstance{.index = 0, .id = "a", .address = "node:1"}};
  EXPECT(registration.registered() && registry.List().value() == instances);
  EXPECT(registry.WaitFor(1).value() == instances && registry.WaitFor(1, kWait).ok());
  EXPECT(Reports([&](auto callback) { return registry.Subscribe(std::move(callback)); },
                 [&](const absl::StatusOr<std::vector<ServiceInstance>>& now) {
                   return now.value() == instances;
                 }));
  EXPECT(registration.Close().ok() && registry.List(kWait).value().empty());
  EXPECT(registry.Register("node:2").value().Close(kWait).ok());

  const ParameterServers servers = Copied(ParameterServers(store));
  EXPECT(store.Put("/ps_desired", "1").ok());
  EXPECT(servers.WaitForCount().value() == 1 && servers.WaitForCount(kWait).ok());
  EXPECT(servers.Claim("node:3").value().Release().ok());
  const IndexClaim claim = Moved(servers.Claim("node:4", options).value());
  const std::vector all = {ParameterServer{
      .index = claim.index(), .address = "node:4", .fencing_token = claim.fencing_token()}};
  EXPECT(servers.WaitForAll().value() == all && servers.WaitForAll(kWait).ok());
  EXPECT(Reports(
      [&](auto callback) { return servers.Subscribe(std::move(callback)); },
      [&](const absl::StatusOr<std::vector<ParameterServer>>& now) { return now.value() == all; }));
}

void Rendezvous(const Store& store) {
  const JobSize size = ParseJobSize("1:1").value();
  Master master = Moved(Master::Create(store, {.job = "job",
                                               .name = "a",
                                               .min_peers = size.min_peers,
                                               .max_peers = size.max_peers,
                                               .last_call = 1s,
                                               .heartbeat_ttl = 10min,
                                               .rejoin_timeout = 1min,
                                               .max_restarts = 2,
                                               .retention = 1h,
                                               .order = RankOrder::kAddress,
                                               .address = "10.0.0.1",
                                               .hosts_store = false,
                                               .expected = {"a"}})
                            .value());
  Round round = master
                    .SyncPeers({.value = "v",
                                .rank = 0,
                                .rank_only = true,
                                .on_progress = [](const Progress&) {},
                                .call = kWait})
                    .value();
  EXPECT(round.generation == 1 && round.rank == 0 && round.size == 1 && round.peers.empty());
  const std::vector peers = {Peer{.name = master.name(), .rank = 0, .value = "v"}};
  EXPECT(master.GetPeers(round).value() == peers && master.GetPeers(round, kWait).ok());
  EXPECT(master.AlivePeers().value() == peers && master.AlivePeers(kWait).ok());
  EXPECT(master.lease_state() == Session::State::kAlive);
  EXPECT(Reports([&](auto callback) { return master.SubscribeToLeaseState(std::move(callback)); },
                 [](Session::State state) { return state == Session::State::kAlive; }));

  EXPECT(master.Barrier(round, "b").ok() && master.Barrier(round, "b", kWait).ok());
  EXPECT(master.AllGather(round, "g", "1").value() == Strings{"1"});
  EXPECT(master.AllGather(round, "g", "2", kWait).value() == Strings{"2"});
  EXPECT(master.Set(round, "k", "1").ok() && master.Set(round, "k", "2", kWait).ok());
  EXPECT(master.Get(round, "k").value() == "2" && !master.Get(round, "absent", kWait).value());
  EXPECT(master.WaitFor(round, "k").value() == "2" && master.WaitFor(round, "k", kWait).ok());

  const WorkerFailure failure{
      .node = "a", .rank = 3, .exit_code = 137, .signal = 9, .stderr_tail = "!", .generation = 0};
  EXPECT(master.ReportFailure(round, failure).ok() && !ToString(failure).empty());
  const Change change = master.WaitForChange(round).value();
  EXPECT(change.reason == Change::Reason::kWorkerFailed && change.peer == "a");
  EXPECT(!change.message.empty() && change.job_state == JobState::kPending);
  EXPECT(IsRoundOver(master.ReportFailure(round, failure, kWait)));
  EXPECT(IsRoundOver(master.RequestRestart(round, "why", kWait)));

  round = master.SyncPeers().value();
  EXPECT(round.restarts == 1 && master.SetStatus(round, JobState::kRunning).ok());
  EXPECT(master.SetStatus(round, JobState::kRunning, "epoch 1", kWait).ok());
  const JobStatus status = master.GetStatus().value();
  EXPECT(status.job == "job" && ToString(status.state) == "running" && status.message == "epoch 1");
  EXPECT(status.generation == 2 && status.restarts == 1 && status.max_restarts == 2);
  EXPECT(status.min_peers == 1 && status.max_peers == 1 && status.waiting.empty());
  EXPECT(status.first_failure->generation == 1 && status.last_failure->signal == 9);
  const PeerStatus& peer = status.peers.at(0);
  EXPECT(peer.name == "a" && peer.rank == 0 && peer.alive && !peer.finished);
  const JobEvent& event = status.events.back();
  EXPECT(event.kind == "round" && event.generation == 2 && event.peer.empty());
  EXPECT(!event.message.empty() && event.time > std::chrono::system_clock::time_point());

  EXPECT(master.RequestRestart(round).ok());
  EXPECT(
      Reports([&](auto callback) { return master.SubscribeToChange(round, std::move(callback)); },
              [](const absl::StatusOr<Change>& why) {
                return why.value().reason == Change::Reason::kRestartRequested;
              }));
  round = master.SyncPeers().value();
  EXPECT(RestartJob(store, "job").ok() && master.WaitForChange(round, kWait).ok());
  EXPECT(absl::IsFailedPrecondition(RestartJob(store, "job", "why", kWait)));
  round = master.SyncPeers().value();
  EXPECT(master.Finish(round).value().job_state == JobState::kCompleted);
  EXPECT(master.Finish(round, kWait).ok() && master.GetStatus(kWait).ok());
  const absl::Status late = master.SyncPeers().status();
  EXPECT(IsJobEnded(late) && !IsSuperseded(late) && master.Leave().ok() &&
         master.Leave(kWait).ok());

  EXPECT(StopJob(store, "job").ok() && StopJob(store, "job", "why", kWait).ok());
  EXPECT(GetJobStatus(store, "job").value().state == JobState::kCompleted);
  EXPECT(absl::IsNotFound(GetJobStatus(store, "other", kWait).status()));
  EXPECT(ListJobs(store).value() == Strings{"job"} && ListJobs(store, kWait).ok());
  EXPECT(Reports([&](auto callback) { return SubscribeToJob(store, "job", std::move(callback)); },
                 [](const absl::StatusOr<JobStatus>& now) { return now.ok(); }));

  const Progress progress{.present = 1,
                          .min_peers = 2,
                          .max_peers = 3,
                          .names = {"a"},
                          .missing = {"b"},
                          .missing_count = 1,
                          .gone = {"c"},
                          .spare = false};
  EXPECT(progress != Progress{} && !ToString(progress).empty());
}

void AnyStore(const Store& store) {
  for (const auto use : {Keys, AsynchronousCalls, Leases, Watches, Recipes, Rendezvous}) use(store);
  EXPECT(Reports([&](auto callback) { return store.SubscribeToState(std::move(callback)); },
                 [](const ConnectionState& state) {
                   return state.phase == ConnectionState::Phase::kConnected;
                 }));
  store.Close();
  const ConnectionState state = store.state();
  EXPECT(state.phase == ConnectionState::Phase::kClosed);
  std::cout << state.endpoint << state.detail << state.silence.value_or(0ms).count() << '\n';
}

void Etcd(const std::string& endpoint, const std::string& folder) {
  const TlsOptions missing{.ca_file = folder + "/ca.pem",
                           .cert_file = folder + "/cert.pem",
                           .key_file = folder + "/key.pem",
                           .server_name = "etcd"};
  EXPECT(!Connect("etcd://" + endpoint,
                  {.retry = {}, .tls = missing, .user = "u", .password = "p", .token = ""})
              .ok());
  EXPECT(EtcdOptionsFromEnvironment().value().endpoints.empty());
  const EtcdOptions options = EtcdOptionsFromEnvironment({.endpoints = {endpoint},
                                                          .retry = {},
                                                          .tls = std::nullopt,
                                                          .user = "",
                                                          .password = "",
                                                          .receipt_prefix = "/receipts/",
                                                          .max_request_bytes = 1 << 20,
                                                          .batch_puts = true})
                                  .value();
  const RetryingEtcdClient etcd = Copied(RetryingEtcdClient::Create(options).value())
                                      .WithDirectory()
                                      .WithDirectory("etcd")
                                      .WithPrefix("only/")
                                      .WithRetry(RetryPolicy::Fixed(100, 100ms));
  const KeyRange key = KeyRange::Key("k");
  const Revision then = etcd.Put("k", "1").value().revision;
  const Revision now = etcd.Put("k", "2").value().revision;
  EXPECT(etcd.ListAt(key, then).value().kvs.at(0).value == "1");
  Async<ListResult>([&](auto done) { etcd.ListAtAsync(key, then, {}, std::move(done)); });
  EXPECT(etcd.Compact(now).ok() && etcd.Compact(now, kWait).ok());
  EXPECT(AsyncOk([&](auto done) { etcd.CompactAsync(now, {}, std::move(done)); }));
  EXPECT(IsCompacted(etcd.ListAt(key, then, {.call = kWait}).status()));

  const MemberInfo member = etcd.Members().value().at(0);
  EXPECT(!member.name.empty() && !member.urls.empty() && !member.learner);
  const EndpointStatus health = etcd.Health().value().at(0);
  EXPECT(health.error.ok() && health.endpoint == endpoint && health.member_id == member.id);
  EXPECT(health.leader_id == member.id && !health.version.empty() && health.revision >= now);
  EXPECT(health.database_bytes > 0 && health.latency > 0us && health.alarms.empty());
  EXPECT(etcd.Members(kWait).ok() && etcd.Health(kWait).ok());
  Async<std::vector<MemberInfo>>([&](auto done) { etcd.MembersAsync({}, std::move(done)); });
  Async<std::vector<EndpointStatus>>([&](auto done) { etcd.HealthAsync({}, std::move(done)); });
  AnyStore(etcd);
}

void EmbeddedMaster() {
  const HttpStoreServer server =
      Moved(HttpStoreServer::Start({.listen = "127.0.0.1:0",
                                    .token = "secret",
                                    .store = {.history_bytes = 1 << 20, .max_bytes = 1 << 24},
                                    .request_timeout = 1min,
                                    .job = ""})
                .value());
  AnyStore(Connect(server.url(), {.token = "secret"}).value());
  EXPECT(server.Drain(kWait).ok() && server.Drain().ok());

  JobStore host = Moved(JobStore::Open({.url = "",
                                        .alone = false,
                                        .first_node = true,
                                        .listen_host = "127.0.0.1",
                                        .connect = {},
                                        .call = kWait,
                                        .job = "job"})
                            .value());
  EXPECT(host.hosts_store() && host.url().starts_with("http://") && host.store().Put("k", "").ok());
  EXPECT(!host.token().empty());
  EXPECT(host.Close(kWait).ok() && JobStore::Open({.alone = true}).value().Close().ok());
}

void Simulation() {
  const SimulatedStore simulation =
      Copied(SimulatedStore({.seed = 7, .manual_clock = true, .store = {}}));
  const SimulatedClient client = Copied(simulation.Connect({.retry = RetryPolicy::Fixed(1, 0ms)}));
  const SimulatedNetwork network = Copied(client.network());
  network.Inject(
      Fault::kLoseReply,
      {.kind = RequestKind::kWrite, .count = 1, .skip = 0, .silent = false, .late_by = 1s});
  EXPECT(IsOutcomeUnknown(client.Put("k", "", {.delivery = Delivery::kAtMostOnce}).status()));
  network.Inject(Fault::kRefuse);
  EXPECT(IsUnreachable(client.Get("k").status()));
  network.SetFaultRates({.refuse = 1,
                         .lose_request = 0,
                         .lose_reply = 0,
                         .late_request = 0,
                         .silent = 0,
                         .max_late_by = 1s,
                         .delay = 0ms,
                         .jitter = 0ms});
  EXPECT(IsUnreachable(client.Get("k").status()));
  network.SetFaultRates({});
  network.Partition();
  EXPECT(IsUnreachable(client.Get("k").status()));
  const SimulatedTraffic traffic = network.traffic();
  EXPECT(traffic.requests > 0 && traffic.events == 0);

  const Store store = simulation.Connect();
  simulation.network().Stall();
  auto read = std::async(std::launch::async, [&] { return store.Get("k"); });
  EXPECT(simulation.WaitUntilParked().ok() && simulation.WaitUntilParked(1, 1min).ok());
  simulation.network().Heal();
  EXPECT(read.get().value().kv);
  simulation.Advance(5s);
  EXPECT(simulation.elapsed() == 5s);
  EXPECT(simulation.ExpireLease(store.GrantLease(1min).value().id).ok());
  simulation.Compact();
  simulation.Reset();
  EXPECT(simulation.FlushCallbacks().ok() && simulation.FlushCallbacks(1min).ok());
  EXPECT(!SimulatedStore().Connect().Get("k").value().kv && !IsStoreReset(absl::OkStatus()));
}

void Containers(const std::string& folder) {
  const Environment env = CurrentEnvironment();
  std::atomic<int> exits = 0;
  Container worker = Moved(Container::Create({.argv = {},
                                              .shell_line = "echo $A$B; exit 7",
                                              .rank = 3,
                                              .env = {{"A", "a"}, {"C", "c"}},
                                              .inherit_env = true,
                                              .working_dir = folder,
                                              .stdin_path = "/dev/null",
                                              .stdout_path = folder + "/out",
                                              .stderr_path = folder + "/err",
                                              .append_logs = false,
                                              .stdout_fd = -1,
                                              .stderr_fd = -1,
                                              .foreground = false,
                                              .grace_period = 1min,
                                              .on_exit = [&](ExitStatus) { ++exits; }})
                               .value());
  EXPECT(env.contains("PATH") && worker.state() == ContainerState::kNotStarted);
  EXPECT(worker.UpdateEnv({{"B", "b"}, {"C", std::nullopt}}).ok() && worker.Start().ok());
  const ExitStatus status = worker.Wait().value();
  EXPECT(status == ExitStatus{.code = 7, .signal = 0} && !status.ok() && exits == 1);
  EXPECT(worker.Poll() == status && worker.rank() == 3 && worker.pid() > 0);
  EXPECT(ToString(worker.state()) == "failed" && !ToString(status).empty());
  const LogChunk chunk = worker.ReadLog(LogStream::kStdout, {.offset = 1, .max_bytes = 1}).value();
  EXPECT(chunk.text == "b" && chunk.next_offset == 2 && worker.ReadLog(LogStream::kStderr).ok());
  EXPECT(worker.Tail(LogStream::kStdout).value() == "ab\n");
  EXPECT(worker.Tail(LogStream::kStderr, 10).value().empty());
  EXPECT(worker.Describe() != worker.Describe({.with_env = true}));

  Container sleeper = Container::Create({.argv = {"sleep", "600"}}).value();
  EXPECT(sleeper.Start().ok() && sleeper.Stop().value().signal == SIGTERM);
  EXPECT(sleeper.Start().ok() && sleeper.Kill().value().signal == SIGKILL);
  EXPECT(sleeper.Start().ok() && sleeper.Signal(SIGHUP).ok());
  EXPECT(sleeper.Wait(kWait).ok() && sleeper.Stop(kWait).ok() && sleeper.Kill(kWait).ok());
}

void Launchers(const std::string& folder) {
  const Store store = MakeMemoryStore({.history_bytes = 1 << 20});
  Launcher launcher =
      Moved(Launcher::Create(store, {.node = {.job = "fails", .max_restarts = 0},
                                     .store_url = "memory://",
                                     .node_rank = 0,
                                     .value = "v",
                                     .argv = {"sh", "-c", "exit $CODE"},
                                     .workers = 1,
                                     .env = {{"CODE", "7"}},
                                     .devices = {"0"},
                                     .device_kind = "gpus",
                                     .role = "trainer",
                                     .log_dir = folder + "/logs",
                                     .console = {.prefix = "${rank}: ",
                                                 .local_ranks = {0},
                                                 .show_stdout = true,
                                                 .show_stderr = false},
                                     .join_timeout = 1min,
                                     .finish_timeout = kForever,
                                     .outage_limit = 1min,
                                     .grace_period = 1s,
                                     .on_progress = [](const std::optional<Progress>&) {}})
                .value());
  const LaunchResult result = launcher.Run().value();
  EXPECT(result.exit_code == 7 && result.failure->exit_code == 7 && !result.report.empty());

  const LaunchOptions parsed =
      ParseLaunchOptions({"--job", "killed", "--", "true"}, {{"PET_NPROC_PER_NODE", "2"}}).value();
  EXPECT(parsed.node.job == "killed" && parsed.workers == 2);
  launcher = Launcher::Create(store, parsed).value();
  launcher.Signal(SIGUSR1);
  launcher.Kill();
  EXPECT(absl::IsCancelled(launcher.Run({.stop = std::stop_token()}).status()));
}

void RunAll(int argc, char** argv) {
  EXPECT(argc == 3 && !Version().empty());
  std::atomic<int> lines = 0;
  SetLogLevel(LogLevel::kDebug);
  SetLogSink(LogSink([&](LogLevel, std::string_view) { ++lines; }));
  Enumerations();
  AnyStore(MakeMemoryStore());
  EXPECT(Connect("memory://").ok());
  Etcd(argv[1], argv[2]);
  EmbeddedMaster();
  Simulation();
  Containers(argv[2]);
  Launchers(argv[2]);
  FlushLog();
  SetLogSink({});
  EXPECT(lines > 0);
}

}  // namespace
}  // namespace user

int main(int argc, char** argv) { user::RunAll(argc, argv); }
