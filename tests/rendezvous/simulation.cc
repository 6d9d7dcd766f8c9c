#include "simulation.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "forwarding_backend.h"
#include "muster/testing/simulated_store.h"
#include "rendezvous/collectives.h"
#include "rendezvous/node.h"
#include "rendezvous/options.h"
#include "rendezvous/round_calls.h"
#include "store/access.h"

namespace muster::test {
namespace {

using core::Nothing;
using core::Pending;
using rendezvous::RoundPtr;
using namespace std::chrono_literals;

constexpr std::chrono::seconds kTtl = 4s;
// Once all faults have ended, a job must be whole again within this.
constexpr Duration kRecoveryLimit = 60s;

// The planted bug.
class GuardlessBackend final : public ForwardingBackend {
 public:
  using ForwardingBackend::ForwardingBackend;

  std::unique_ptr<core::Write> NewWrite(Txn txn, Delivery delivery) override {
    if (!txn.then.empty() && txn.then[0].kind == Op::Kind::kPut &&
        txn.then[0].range.first().ends_with("/state")) {
      txn.when.clear();
    }
    return ForwardingBackend::NewWrite(std::move(txn), delivery);
  }
};

// Checks every round that any node returns against all that the others returned.
class Auditor {
 public:
  using RoundId = std::pair<std::uint64_t, std::int64_t>;  // The record's lineage, the generation.

  explicit Auditor(SimulationReport& report) : report_(report) {}

  void Require(bool holds, const std::string& violation) {
    if (!holds) report_.violations.push_back(violation);
  }

  void See(const rendezvous::Seat& seat, const Round& round, const std::string& value) {
    const RoundId id(seat.sealed.lineage, round.generation);
    const std::string where = absl::StrCat(" in generation ", round.generation);
    const auto [entry, added] = rounds_.try_emplace(id, Known{seat.sealed.run, round.size});
    Known& known = entry->second;
    report_.rounds += added ? 1 : 0;
    const auto now = seat.client.loop().Now().time_since_epoch().count();
    report_.fingerprint = report_.fingerprint * 1'000'003 + now + round.rank;

    Require(known.size == round.size, "two rosters" + where);
    Require(round.rank >= 0 && round.rank < round.size, "a rank out of range" + where);
    Require(known.holders.emplace(round.rank, value).second, "a repeated rank" + where);
    if (known.peers.empty()) known.peers = round.peers;
    Require(round.peers.empty() || round.peers == known.peers, "two rosters" + where);
    if (known.peers.empty()) return;
    Require(std::ssize(known.peers) == round.size, "two rosters" + where);
    for (const auto& [rank, holder] : known.holders) {
      Require(rank < std::ssize(known.peers) && known.peers[rank].value == holder,
              "two rosters" + where);
    }
    const auto last = rounds_.find({id.first, id.second - 1});
    if (last == rounds_.end() || last->second.run != known.run) return;
    for (const Peer& was : last->second.peers) {
      for (const Peer& is : known.peers) {
        Require(was.name != is.name || was.rank == is.rank || was.rank >= round.size,
                "a rank that moved" + where);
      }
    }
  }

 private:
  struct Known {
    std::int64_t run = 0;
    int size = 0;
    std::map<int, std::string> holders{};
    std::vector<Peer> peers{};
  };

  SimulationReport& report_;
  std::map<RoundId, Known> rounds_;
};

struct World {
  int Below(int limit) { return static_cast<int>(random() % limit); }
  Duration UpTo(Duration most) { return Duration(Below(static_cast<int>(most.count()))); }

  std::mt19937_64 random;
  Auditor auditor;
  MasterOptions options{};
  bool calm = true;
  int syncs = 0;
  std::set<std::int64_t> finishing{};  // The generations whose work is done.
};

// What a launcher does with its Master. It lives on the loop.
class Launcher {
 public:
  Launcher(World& world, const core::Client& client, const std::string& name)
      : world_(world), node_(client, Named(world.options, name), /*wall_now=*/{}) {
    Sync();
  }

  const std::string& name() const { return node_.options().name; }
  bool retired() const { return retired_; }
  bool gathering() const { return gathering_; }
  // Null unless it is working in a round.
  const RoundPtr& seat() const { return seat_; }

  void RequestRestart() { aside_ = rendezvous::RequestRestart(seat_, "", {}, Ignore); }
  void Fail() {
    aside_ = rendezvous::ReportFailure(seat_, {.exit_code = 1}, node_.options().max_restarts, {},
                                       Ignore);
  }
  void Finish() {
    finish_ = rendezvous::Finish(seat_, {}, [](const absl::StatusOr<Change>& /*also in step_*/) {});
  }
  void Leave() {
    seat_ = nullptr;
    step_.Cancel();
    step_ = node_.Leave({}, [this](const absl::StatusOr<Nothing>& /*left*/) { Rest(); });
  }

 private:
  static void Ignore(const absl::StatusOr<Nothing>& /*result*/) {}
  static MasterOptions Named(MasterOptions options, const std::string& name) {
    options.name = name;
    return rendezvous::Normalize(std::move(options)).value();
  }

  // As long as it takes to stop workers, and now and then longer than its place is held.
  void Rest() {
    seat_ = nullptr;
    const Duration most = !world_.calm && world_.Below(30) == 0 ? 12s : 500ms;
    step_ = node_.client().loop().After(world_.UpTo(most), [this] { Sync(); });
  }

  void Sync() {
    SyncOptions options{.value = absl::StrCat(++world_.syncs), .rank_only = world_.Below(3) == 0};
    if (!world_.calm && world_.Below(8) == 0) options.call.timeout = world_.UpTo(3s);
    if (world_.Below(4) == 0) options.on_progress = [](const Progress& /*progress*/) {};
    step_ = node_.Sync(options, [this, value = options.value](
                                    const absl::StatusOr<rendezvous::PackedRound>& packed) {
      if (packed.ok()) return Work(node_.Unpack(*packed).value(), value);
      const absl::Status& why = packed.status();
      const bool may_have_ended = absl::StrContains(why.message(), "has lost the job");
      if (IsJobEnded(why) || may_have_ended) return Leave();
      retired_ = IsSuperseded(why);
      if (retired_) return;
      world_.auditor.Require(absl::IsDeadlineExceeded(why), "SyncPeers gave " + why.ToString());
      Rest();
    });
  }

  void Work(const Round& round, const std::string& value) {
    Auditor& auditor = world_.auditor;
    const MasterOptions& options = node_.options();
    seat_ = node_.SeatOf(round).value();
    auditor.See(*seat_, round, value);
    auditor.Require(round.generation > std::exchange(generation_, round.generation),
                    "a generation that went back");
    auditor.Require(round.size >= options.min_peers && round.size <= options.max_peers,
                    "a round of the wrong size");
    auditor.Require(round.restarts <= options.max_restarts, "an overspent budget");
    gathering_ = true;
    gather_ = rendezvous::AllGather(
        seat_, "ranks", absl::StrCat(round.generation, "/", round.rank), {},
        [this, round](const absl::StatusOr<std::vector<std::string>>& values) {
          gathering_ = false;
          if (!values.ok()) return;
          std::vector<std::string> right;
          for (int i = 0; i < round.size; ++i)
            right.push_back(absl::StrCat(round.generation, "/", i));
          world_.auditor.Require(*values == right, "a wrong all-gather");
        });
    if (world_.finishing.contains(round.generation)) Finish();
    step_ = rendezvous::WaitForChange(seat_, {},
                                      [this](const absl::StatusOr<Change>& /*any*/) { Rest(); });
  }

  World& world_;
  rendezvous::Node node_;
  RoundPtr seat_;
  std::int64_t generation_ = 0;
  bool retired_ = false;
  bool gathering_ = false;
  Pending step_;
  Pending aside_;
  Pending finish_;
  Pending gather_;
};

class Scenario {
 public:
  Scenario(const SimulationPlan& plan, SimulationReport& report)
      : report_(report),
        world_{std::mt19937_64(plan.seed), Auditor(report)},
        store_({.seed = plan.seed}),
        observer_(store_.Connect().WithPrefix("/muster/v1/jobs/job/")),
        loop_(core::Access::ConnectionOf(observer_)->loop()) {
    const int min_peers = 1 + world_.Below(5);
    world_.options = {.job = "job",
                      .min_peers = min_peers,
                      .max_peers = min_peers + world_.Below(4),
                      .last_call = 1s,
                      .heartbeat_ttl = kTtl,
                      .rejoin_timeout = 8s};
    for (int i = 0; i < world_.options.max_peers + 3; ++i) {
      const SimulatedClient client = store_.Connect();
      hosts_.push_back(
          {client, plan.store_ignores_guards ? Behind<GuardlessBackend>(client) : Store(client)});
    }
  }

  ~Scenario() {
    for (Host& host : hosts_) Kill(host);
  }

  void Storm() {
    world_.calm = false;
    const double chance = 0.04 * world_.Below(4);
    for (Host& host : hosts_) {
      host.client.network().SetFaultRates({.refuse = chance / 2,
                                           .lose_request = chance / 2,
                                           .lose_reply = chance,
                                           .late_request = chance / 2,
                                           .silent = 0.1,
                                           .delay = 1ms,
                                           .jitter = world_.UpTo(80ms)});
    }
    for (int strikes = 1 + world_.Below(24); strikes > 0; --strikes) {
      Strike();
      // Often the next one lands while the job is still dealing with this one.
      store_.Advance(world_.UpTo(world_.Below(2) == 0 ? 400ms : 5s));
    }
  }

  void Calm() {
    world_.calm = true;
    for (Host& host : hosts_) {
      host.client.network().Heal();
      host.client.network().SetFaultRates({.delay = 1ms});
    }
    for (Duration waited{}; waited < kRecoveryLimit; waited += 500ms) {
      for (Host& host : hosts_) {
        if (host.launcher && host.launcher->retired()) Kill(host);
        if (!host.launcher && std::ssize(LiveNames()) < world_.options.min_peers) {
          Start(host, NewName());
        }
      }
      store_.Advance(500ms);
      if (Whole()) return;
    }
    world_.auditor.Require(false, "a hang: " + Describe());
  }

 private:
  struct Host {
    SimulatedClient client;
    Store store;
    std::unique_ptr<Launcher> launcher{};
  };

  // The host keeps `client` open for as long as the result.
  std::string NewName() { return absl::StrCat("n", ++names_); }

  void Start(Host& host, std::string name) {
    Kill(host);
    loop_.Run([&] {
      host.launcher = std::make_unique<Launcher>(world_, core::Access::ClientOf(host.store), name);
    });
  }

  void Kill(Host& host) {
    loop_.Run([&] { host.launcher.reset(); });
  }

  std::set<std::string> LiveNames() const {
    std::set<std::string> names;
    for (const Host& host : hosts_) {
      if (host.launcher && !host.launcher->retired()) names.insert(host.launcher->name());
    }
    return names;
  }

  LeaseId LeaseOf(const std::string& key) const {
    return observer_.Get(key).value().kv.value_or(KeyValue()).lease;
  }

  template <class Predicate>
  Host* Find(Predicate is) {
    for (Host& host : hosts_) {
      if (host.launcher && is(*host.launcher)) return &host;
    }
    return nullptr;
  }

  // Any host, but more often the chair's or rank 0's.
  std::pair<Host*, std::string> PickVictim() {
    const int choice = world_.Below(4);
    const LeaseId chair = LeaseOf("state-chair");
    Host* host = Find([&](const Launcher& launcher) {
      if (choice == 0) return launcher.seat() && launcher.seat()->rank == 0;
      return choice == 1 && chair != LeaseId::kNone && LeaseOf("m/" + launcher.name()) == chair;
    });
    if (host != nullptr) return {host, choice == 0 ? " of rank 0" : " of the chair"};
    return {&hosts_[world_.Below(static_cast<int>(hosts_.size()))], ""};
  }

  void Strike() {
    const auto [host, whose] = PickVictim();
    const std::string fault = Afflict(*host);
    if (!fault.empty()) ++report_.faults[fault == "death" ? fault + whose : fault];
  }

  std::string Afflict(Host& host) {
    Launcher* const launcher = host.launcher.get();
    if (launcher == nullptr || launcher->retired()) {
      const Host& other = hosts_[world_.Below(static_cast<int>(hosts_.size()))];
      const bool twin = other.launcher && world_.Below(5) == 0;
      Start(host, twin ? other.launcher->name() : NewName());
      return twin ? "twin" : "arrival";
    }
    const SimulatedNetwork& network = host.client.network();
    const int choice = world_.Below(100);
    if (choice < 14) return Kill(host), "death";
    if (choice < 22) return Start(host, launcher->name()), "process restart";
    if (choice < 30) return network.Stall(), "pause";
    if (choice < 34) return network.Partition(), "partition";
    if (choice < 50) {
      for (Host& each : hosts_) each.client.network().Heal();
      return "";
    }
    if (choice < 58) {
      return store_.ExpireLease(LeaseOf("m/" + launcher->name())).ok() ? "lost lease" : "";
    }
    if (choice < 66) return store_.Compact(), "compaction";
    if (choice < 67) return store_.Reset(), "reset";
    if (!launcher->seat()) return "";
    std::string fault;
    loop_.Run([&] { fault = Act(*launcher, choice); });
    return fault;
  }

  std::string Act(Launcher& launcher, int choice) {
    if (choice < 80) return launcher.RequestRestart(), "restart request";
    if (choice < 91) return launcher.Fail(), "worker failure";
    if (choice < 97) return launcher.Leave(), "leaving";
    const std::int64_t generation = launcher.seat()->generation();
    world_.finishing.insert(generation);
    for (Host& host : hosts_) {
      const RoundPtr seat = host.launcher ? host.launcher->seat() : nullptr;
      if (seat && seat->generation() == generation) host.launcher->Finish();
    }
    return "completion";
  }

  // As many as there is room for work in one round, and its all-gather has ended.
  bool Whole() const {
    const int wanted = std::min<int>(world_.options.max_peers, LiveNames().size());
    std::set<Revision> rounds;
    int working = 0;
    for (const Host& host : hosts_) {
      const Launcher* launcher = host.launcher.get();
      if (launcher == nullptr || !launcher->seat()) continue;
      if (launcher->seat()->size != wanted || launcher->gathering()) return false;
      rounds.insert(launcher->seat()->sealed.revision);
      ++working;
    }
    return working == wanted && rounds.size() == 1;
  }

  std::string Describe() const {
    std::string text = absl::StrCat(world_.options.min_peers, ":", world_.options.max_peers);
    for (const Host& host : hosts_) {
      if (!host.launcher) continue;
      const RoundPtr& seat = host.launcher->seat();
      absl::StrAppend(&text, "; ", host.launcher->name(),
                      seat ? absl::StrCat(" has rank ", seat->rank, " of ", seat->size, " in ",
                                          seat->generation())
                           : "",
                      host.launcher->gathering() ? " gathering" : "");
    }
    const ListResult keys = observer_.GetPrefix("m", {.keys_only = true}).value();
    for (const KeyValue& kv : keys.kvs) absl::StrAppend(&text, "; ", kv.key);
    return text;
  }

  SimulationReport& report_;
  World world_;
  SimulatedStore store_;
  Store observer_;
  core::Loop& loop_;
  std::vector<Host> hosts_;
  int names_ = 0;
};

}  // namespace

SimulationReport Simulate(const SimulationPlan& plan) {
  SimulationReport report;
  Scenario scenario(plan, report);
  while (report.rounds < plan.rounds && report.violations.empty()) {
    scenario.Storm();
    if (report.violations.empty()) scenario.Calm();
  }
  return report;
}

}  // namespace muster::test
