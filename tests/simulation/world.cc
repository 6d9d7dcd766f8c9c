#include "world.h"

#include <set>

#include "../rendezvous/forwarding_backend.h"
#include "absl/strings/str_cat.h"
#include "rendezvous/format/keys.h"
#include "store/access.h"

namespace muster::test {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::seconds kTtl = 6s;
constexpr Duration kHangLimit = 90s;

// A fault that can be planted, to show that the simulation can fail.
class GuardlessBackend final : public ForwardingBackend {
 public:
  using ForwardingBackend::ForwardingBackend;

  std::unique_ptr<core::Write> NewWrite(Txn txn, Delivery delivery) override {
    if (txn.then[0].kind == Op::Kind::kPut && txn.then[0].range.first().ends_with("/state")) {
      txn.when.clear();
    }
    return ForwardingBackend::NewWrite(std::move(txn), delivery);
  }
};

}  // namespace

World::World(const ScenarioInput& job)
    : job_(job),
      store_({.seed = static_cast<std::uint64_t>(job.Number("seed"))}),
      observer_(store_.Connect()),
      loop_(core::Access::ConnectionOf(observer_)->loop()) {
  options_.grace_period = 2s;
  options_.node = {.job = "job",
                   .min_peers = job.Number("min"),
                   .max_peers = job.Number("max"),
                   .last_call = 1s,
                   .heartbeat_ttl = kTtl,
                   .rejoin_timeout = kTtl + options_.grace_period + 10s,  // As the launcher has it.
                   .max_restarts = job.Number("restarts")};
  loop_.Run([this] {
    watch_ = core::Access::ClientOf(observer_)
                 .WithPrefix(rendezvous::JobPrefix("job"))
                 .Watch(KeyRange::Between("m/", "state-b"), std::nullopt,
                        [this](const auto& update) { Observe(update); });
  });
}

World::~World() {
  loop_.Run([this] {
    watch_.Cancel();
    for (Host& host : hosts_) host.node.reset();
  });
}

void World::Observe(const absl::StatusOr<WatchUpdate>& update) {
  std::vector<KeyValue> puts = update.value().snapshot.value_or(std::vector<KeyValue>());
  if (update->snapshot) state_ = {};
  if (update->snapshot) aside_.clear();
  for (const Event& event : update->events) {
    if (event.type == Event::Type::kPut) puts.push_back(event.kv);
    if (event.type == Event::Type::kDelete) aside_.erase(event.kv.key);
  }
  for (const KeyValue& kv : puts) {
    if (kv.key == rendezvous::kStateKey) {
      auditor_.Stored(state_ = rendezvous::Decode<rendezvous::State>({}, kv).value());
    } else if (kv.key.starts_with(rendezvous::kAsidePrefix)) {
      aside_.insert(kv.key);
    } else if (kv.key.starts_with(rendezvous::kMembersPrefix)) {
      const auto record = rendezvous::Decode<rendezvous::MemberRecord>({}, kv).value();
      auditor_.Waits(record.value);
    }
  }
}

std::vector<std::string> World::Play(const ScenarioInput& in) {
  if (in.time() > now()) store_.Advance(in.time() - now());
  Apply(in);
  const std::vector<std::string>& all = auditor_.violations();
  return {all.begin() + static_cast<int>(std::exchange(reported_, all.size())), all.end()};
}

void World::Apply(const ScenarioInput& in) {
  const std::string& what = in.name();
  if (what == "start") return Start(in);
  if (what == "compact") return store_.Compact();
  if (what == "expect-whole") return Expect("no whole round", &World::IsWhole);
  if (what == "expect-ended") return Expect("not all have exited", &World::HasEnded);
  if (what == "restart-job" || what == "stop-job") {
    if (!OperatorCanAct()) return;
    return (what == "stop-job" ? StopJob : RestartJob)(observer_, "job", "", {}).IgnoreError();
  }
  if (what == "wipe") {
    leases_void_until_ = now() + kTtl;
    store_.Reset();
    loop_.Run([this] { state_ = {}; });
    return store_.Advance(200ms);  // For the observer to connect again.
  }
  bool known = what == "wait" || what == "heal-all";
  for (Host& host : hosts_) {
    if (what == "heal-all") {
      host.client.network().SetFaultRates({.delay = 1ms});
      Apply(ScenarioInput("heal"), host);
    } else if (host.node && host.node->label() == in.Text("node")) {
      known = true;
      Apply(in, host);
    }
  }
  if (!known) throw std::runtime_error("no such node for " + what);
}

void World::Apply(const ScenarioInput& in, Host& host) {
  const std::string& what = in.name();
  const SimulatedNetwork network = host.client.network();
  if (what == "partition") return network.Partition();
  if (what == "drain" || what == "admit") {
    if (!OperatorCanAct()) return;
    return (what == "drain" ? DrainNode : AdmitNode)(observer_, "job", host.node->name(), {})
        .IgnoreError();
  }
  if (what == "stall" || what == "freeze") network.Stall();
  if (what == "heal") network.Heal();
  if (what == "lossy") {
    const double chance = in.Number("percent") / 100.0;
    return network.SetFaultRates({.refuse = chance / 2,
                                  .lose_request = chance / 2,
                                  .lose_reply = chance,
                                  .late_request = chance / 2,
                                  .silent = 0.1,
                                  .delay = 1ms,
                                  .jitter = in.Time("jitter")});
  }
  loop_.Run([&] {
    if (!host.node || what == "stall") return;
    if (what == "freeze" || what == "heal") return host.node->SetFrozen(what == "freeze");
    if (what == "kill") return host.node.reset();
    if (what == "shutdown") return host.node->Shutdown();
    if (what == "worker-fails") return host.node->EndWorkers(1);
    if (what == "worker-succeeds") return host.node->EndWorkers(0);
    throw std::runtime_error("no such input: " + what);
  });
}

// Otherwise the call would wait for a record or a connection, while the clock stands still.
bool World::OperatorCanAct() const {
  return state_.revision != 0 && observer_.state().phase == ConnectionState::Phase::kConnected;
}

void World::Start(const ScenarioInput& in) {
  const SimulatedClient client = store_.Connect();
  client.network().SetFaultRates({.delay = 1ms});
  Host& host = hosts_.emplace_back(Host{
      client, job_.Has("store-ignores-guards") ? Behind<GuardlessBackend>(client) : Store(client)});
  SimulatedNode::Plan plan{in.Text("node"), options_, in.Time("stopping"), job_.Has("gathers")};
  plan.options.node.name = in.Text("name", plan.label);
  plan.options.join_timeout = in.Time("timeout", 10min);
  loop_.Run([&] {
    host.node =
        std::make_unique<SimulatedNode>(core::Access::ClientOf(host.store), plan, auditor_,
                                        [this](const SimulatedNode& node) { CheckAlone(node); });
    host.node->Start();
  });
}

// A store that is wiped forgets leases whose holders still trust them.
void World::CheckAlone(const SimulatedNode& worker) {
  if (now() < leases_void_until_ || !worker.working()) return;
  const rendezvous::State& own = worker.round()->sealed;
  for (const SimulatedNode* other : LiveNodes()) {
    if (!other->working()) continue;
    const rendezvous::State& theirs = other->round()->sealed;
    auditor_.Require(
        theirs.lineage == own.lineage && theirs.generation == own.generation,
        absl::StrCat("two generations at once: ", own.generation, " on ", worker.label(), " and ",
                     theirs.generation, " on ", other->label()));
  }
}

std::vector<const SimulatedNode*> World::LiveNodes() const {
  std::vector<const SimulatedNode*> live;
  for (const Host& host : hosts_) {
    if (host.node && !host.node->done()) live.push_back(host.node.get());
  }
  return live;
}

// As many as there is room for work in one round, unless too few are left, or some have finished.
bool World::IsWhole() const {
  std::set<std::string> names;
  int settled = 0;
  for (const SimulatedNode* node : LiveNodes()) {
    const bool done = node->state() == launch::Supervisor::State::kFinishing;
    // One that is drained keeps its rank while the job cannot do without it.
    if (node->settled() || !aside_.contains(rendezvous::AsideKey(node->name()))) {
      names.insert(node->name());
    }
    if (!done && !node->settled()) continue;
    const rendezvous::State& own = node->round()->sealed;
    if (node->round()->change || own.lineage != state_.lineage || own.revision != state_.revision)
      return false;
    ++settled;
  }
  const int wanted = std::min<int>(options().max_peers, names.size());
  if (settled == 0) return wanted < options().min_peers;
  return auditor_.HasSucceededIn(state_) || (settled == wanted && state_.members.size() == settled);
}

void World::Expect(const char* what, bool (World::*holds)() const) {
  for (const Duration limit = now() + kHangLimit; !(this->*holds)(); store_.Advance(500ms)) {
    if (now() < limit) continue;
    std::string text = absl::StrCat("a hang, ", what);
    for (const SimulatedNode* node : LiveNodes()) {
      absl::StrAppend(&text, "; ", node->label(), " is in state ", static_cast<int>(node->state()));
    }
    return auditor_.Require(false, text);
  }
}

}  // namespace muster::test
