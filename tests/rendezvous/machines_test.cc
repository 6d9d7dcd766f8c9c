// Plays the scenarios in testdata/ to NodeMachines and CoordinatorMachines, with no driver or
// thread. A scenario begins with `job show=a`, and then lists what happens to the job's nodes.
// Below each line stand the events ("<") and actions (">") of that node's machine, the folder's
// kind.
#include <gtest/gtest.h>

#include <array>
#include <list>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "muster/testing/simulated_store.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/options.h"
#include "rendezvous/protocol/coordinator_machine.h"
#include "rendezvous/protocol/node_machine.h"
#include "store/keys.h"
#include "support/scenario.h"
#include "support/temp_dir.h"

namespace muster::rendezvous {
namespace {

using absl::StrCat;
using test::ScenarioInput;
using Keys = std::map<std::string, KeyValue>;

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

// Those that a story tells of. The others are timers and housekeeping.
const std::map<Purpose, std::string> kPurposeNames = {{Purpose::kClaim, "claim-coordinator"},
                                                      {Purpose::kDiagnose, "diagnose"},
                                                      {Purpose::kEvictNamesake, "evict-namesake"},
                                                      {Purpose::kReadMarks, "read-marks"},
                                                      {Purpose::kWriteLateEnd, "write"},
                                                      {Purpose::kReadEndTime, "read-end-time"},
                                                      {Purpose::kReadEndAge, "read-end-age"},
                                                      {Purpose::kPutRecord, "put-record"},
                                                      {Purpose::kReadRoster, "read-roster"},
                                                      {Purpose::kConfirmRecord, "confirm-record"},
                                                      {Purpose::kMarkFinished, "mark-finished"},
                                                      {Purpose::kCheckFinished, "check-finished"},
                                                      {Purpose::kComplete, "write"},
                                                      {Purpose::kWrite, "write"},
                                                      {Purpose::kHoldProbe, "hold"},
                                                      {Purpose::kWriteProgress, "write-progress"}};

// What a write says, in the words of the records that it puts.
std::string Gist(const Txn& txn) {
  std::string text;
  for (const Op& op : txn.then) {
    if (op.kind != Op::Kind::kPut) continue;
    const KeyValue kv{.key = op.range.first(), .value = op.value, .lease = op.lease};
    if (kv.key.starts_with(kMembersPrefix)) {
      const MemberRecord record = Decode<MemberRecord>({}, kv).value();
      text += StrCat(" run=", record.run, " generation=", record.generation);
    } else if (kv.key.starts_with(kLogPrefix)) {
      const JobEvent event = Decode<LogEntry>({}, kv).value().event;
      text += StrCat(" ", event.kind, " generation=", event.generation, ": ", event.message);
    } else if (kv.key.starts_with(kRostersPrefix)) {
      const Roster roster = Decode<Roster>({}, kv).value();
      for (const Peer& peer : roster.peers) text += StrCat(peer.rank == 0 ? ": " : " ", peer.name);
    } else if (kv.key.starts_with(kPastRoundsPrefix) && text.empty()) {
      text = " the cause and its cost";
    } else if (kv.key == kRefusalsKey) {
      text += StrCat(" refusal: ", Decode<Refusals>({}, kv).value().back().error.message());
    } else if (kv.key == kProgressKey) {
      text += " " + ToString(Decode<JoinProgress>({}, kv).value().progress);
    }
  }
  return text;
}

class Stage {
 public:
  explicit Stage(bool shows_coordinator) : shows_coordinator_(shows_coordinator) {}

  std::vector<std::string> Play(const ScenarioInput& in) {
    while (sim_.elapsed() < in.time()) Advance(TimePoint(in.time()));
    if (!lines_.empty() && in.name() != "wait")
      throw std::runtime_error("put a wait before " + in.name());
    Apply(in);
    Settle();
    return std::exchange(lines_, {});
  }

 private:
  struct Node {
    std::string label;
    NodeMachine machine;
    std::optional<CoordinatorMachine> coordinator{};
    std::list<action::Ask> asked{};
    LeaseId lease = LeaseId::kNone;
    std::optional<Keys> view{}, members{};  // As last delivered. Unset: a snapshot is due.
    bool in_session = false, cut_off = false;
    std::optional<Membership> round{};
  };

  Now now() const { return {TimePoint(sim_.elapsed()), WallTime(sim_.elapsed())}; }
  static bool IsCoordinators(Purpose purpose) { return purpose >= Purpose::kDecide; }

  void Say(const Node& node, bool coordinators, const std::string& line) {
    if (node.label == shown_ && coordinators == shows_coordinator_) lines_.push_back(line);
  }

  Node& Find(const ScenarioInput& in) {
    const std::string label = in.Text("node");
    for (Node& node : nodes_) {
      if (node.label == label) return node;
    }
    MasterOptions options = options_;
    options.name = in.Text("name", label);
    options.max_peers = in.Number("max", options.max_peers);
    return nodes_.emplace_back(
        Node{label, NodeMachine(Normalize(options).value(), {}, ++incarnations_, now())});
  }

  void Apply(const ScenarioInput& in) {
    const std::string& what = in.name();
    if (what == "job") {
      shown_ = in.Text("show");
      shows_progress_ = in.Has("progress");
      options_ = {.job = "job",
                  .min_peers = in.Number("min", 1),
                  .max_peers = in.Number("max"),
                  .last_call = std::chrono::seconds(5),
                  .rejoin_timeout = in.Time("rejoin-timeout", std::chrono::seconds(60)),
                  .max_restarts = in.Number("restarts", 3)};
    } else if (what == "wipe") {
      Wipe();
    } else if (what == "stop") {
      const State state = StateIn({}, Commit({.then = {ReadState()}})->results[0]).value();
      Commit(End(state, Phase::kFailed, {Cause::Kind::kEnded, "", "stopped"}, now().wall).txn)
          .value();
    } else if (what != "wait") {
      Apply(in, Find(in));
    }
  }

  void Apply(const ScenarioInput& in, Node& node) {
    const std::string& what = in.name();
    if (what == "sync") {
      const auto rank = in.Has("rank") ? std::optional(in.Number("rank")) : std::nullopt;
      Step(node, event::Sync{.rank = rank, .await_namesake = in.Has("await-namesake")});
    } else if (what == "give-up") {
      Step(node, event::GiveUp{absl::DeadlineExceededError("timed out")});
    } else if (what == "finish") {
      Step(node, event::Finish{});
    } else if (what == "die-finishing") {
      Step(node, event::Finish{});
      AnswerOne(node);
      node.cut_off = true;
    } else if (what == "leave") {
      Step(node, event::Leave{});
    } else if (what == "worker-fails") {
      const Cause cause{Cause::Kind::kWorkerFailed, node.label, "a worker failed on " + node.label};
      Commit(
          ReopenForFailure(node.round.value().sealed, {}, cause, options_.max_restarts, now().wall))
          .value();
    } else if (what == "cut-off" || what == "reconnect") {
      node.cut_off = what == "cut-off";
      node.view = node.members = std::nullopt;
      if (!node.cut_off) Renew(node);
    } else if (what != "start") {
      throw std::runtime_error("no such input: " + what);
    }
  }

  void Wipe() {
    sim_.Reset();
    store_ = sim_.Connect();
    for (Node& node : nodes_) {
      if (node.cut_off || !node.in_session) continue;
      Say(node, false, "< store-reset");
      Step(node, event::ViewChanged{{.store_reset = true}});
    }
  }

  void Advance(TimePoint limit) {
    TimePoint next = std::min(limit, now().steady + std::chrono::seconds(1));
    for (const Node& node : nodes_) {
      for (const action::Ask& ask : node.asked) {
        if (const auto* timer = std::get_if<request::Timer>(&ask.request))
          next = std::min(next, timer->at);
      }
    }
    sim_.Advance(std::max(core::Elapsed(now().steady, next), Duration(1)));
    for (Node& node : nodes_) Renew(node);
    const std::size_t said = lines_.size();
    Settle();
    // What happened before the input's own time says when.
    if (lines_.size() > said && now().steady < limit) {
      lines_.insert(lines_.begin() + static_cast<int>(said),
                    "at " + test::ScenarioTime(sim_.elapsed()));
    }
  }

  void Renew(Node& node) {
    if (node.cut_off || node.lease == LeaseId::kNone) return;
    if (store_.RefreshLease(node.lease).ok()) {
      return Step(node, event::LeaseRenewed{node.lease, now().steady + options_.heartbeat_ttl});
    }
    Say(node, false, "< lease-lost");
    Step(node, event::Broken{core::LeaseLostError("this node's lease ran out")});
  }

  void Settle() {
    for (bool busy = true; busy;) {
      busy = false;
      for (Node& node : nodes_) {
        for (Node& each : nodes_) busy |= Deliver(each);
        busy |= AnswerOne(node);
      }
    }
  }

  // What a watch of `range` would deliver, which last saw `seen`.
  std::optional<WatchUpdate> Watch(const KeyRange& range, std::optional<Keys>& seen) {
    const ListResult list = store_.List(range).value();
    WatchUpdate update{.revision = list.revision};
    Keys keys;
    for (const KeyValue& kv : list.kvs) keys[kv.key] = kv;
    const std::optional<Keys> before = std::exchange(seen, keys);
    if (!before) return update.snapshot = list.kvs, update;
    for (const auto& [key, kv] : keys) {
      if (!before->contains(key) || before->at(key).mod_revision != kv.mod_revision) {
        update.events.push_back({.type = Event::Type::kPut, .kv = kv});
      }
    }
    for (const auto& [key, kv] : *before) {
      if (keys.contains(key)) continue;
      update.events.push_back(
          {.type = Event::Type::kDelete, .kv = {.key = key, .mod_revision = list.revision}});
    }
    return update.events.empty() ? std::nullopt : std::optional(update);
  }

  bool Deliver(Node& node) {
    if (node.cut_off || !node.in_session) return false;
    if (node.lease == LeaseId::kNone) {
      node.lease = store_.GrantLease(options_.heartbeat_ttl).value().id;
      Renew(node);
    }
    if (auto update = Watch(core::MakeRange(kRostersPrefix, "statf"), node.view)) {
      if (update->snapshot)
        std::erase_if(*update->snapshot, [](auto& kv) { return kv.key < kStateKey; });
      const State state = StateIn({}, Commit({.then = {ReadState()}})->results[0]).value();
      constexpr std::array kPhases = {"open", "sealed", "completed", "failed"};
      if (update->snapshot || state.revision != node.machine.session().view.state.revision) {
        Say(node, false,
            state.revision == 0 ? "< view: no job"
                                : StrCat("< view: generation ", state.generation, " ",
                                         kPhases.at(static_cast<int>(state.phase))));
      }
      for (const Event& event : update->events) {
        if (!event.kv.key.starts_with(kReplacedPrefix)) continue;
        Say(node, shows_coordinator_,
            event.type == Event::Type::kPut ? "< a node is replaced"
                                            : "< the replaced node's lease is gone");
      }
      Step(node, event::ViewChanged{*update});
      if (node.coordinator) StepCoordinator(node, node.machine.session().view);
      return true;
    }
    const auto update =
        node.coordinator ? Watch(KeyRange::Prefix("m"), node.members) : std::nullopt;
    if (!update) return false;
    for (const Event& event : update->events) {
      Say(node, true, StrCat(event.type == Event::Type::kPut ? "< put " : "< gone ", event.kv.key));
    }
    StepCoordinator(node, event::MembersChanged{*update});
    if (node.coordinator) Step(node, event::NodesCounted{node.coordinator->nodes()});
    return true;
  }

  absl::StatusOr<TxnResult> Commit(const Txn& txn) { return store_.Commit(txn); }

  bool AnswerOne(Node& node) {
    const auto ask =
        std::find_if(node.asked.begin(), node.asked.end(), [&](const action::Ask& one) {
          const auto* timer = std::get_if<request::Timer>(&one.request);
          return timer != nullptr ? timer->at <= now().steady : !node.cut_off;
        });
    if (ask == node.asked.end()) return false;
    using Result = absl::StatusOr<Reply>;
    const auto commit = [this](const Txn& txn) -> Result {
      const auto result = Commit(txn);
      return result.ok() ? Result(Reply{.txn = *result}) : result.status();
    };
    const Overloaded execute{
        commit,
        [&](const Ending& end) {
          return store_.RefreshLease(end.lease).IgnoreError(), commit(end.txn);
        },
        [](request::Timer) -> Result { return Reply(); },
        [&](request::Grant grant) -> Result {
          return Reply{.lease = {store_.GrantLease(grant.ttl).value()}};
        },
        [&](request::Revoke revoke) -> Result {
          return store_.RevokeLease(revoke.lease).IgnoreError(), Reply();
        },
        [&](request::TimeToLive ttl) -> Result {
          return Reply{.lease = store_.TimeToLive(ttl.lease).value()};
        },
        [](const request::PackRoster& pack) -> Result {
          return Reply{.packed = Encode(pack.roster)};
        },
        [&](request::ReadRoster read) -> Result {
          const std::optional<KeyValue> kv = store_.Get(RosterKey(read.generation)).value().kv;
          if (!kv) return Reply();
          return Reply{.stored = {std::make_shared<KeyValue>(*kv), Decode<Roster>({}, *kv)}};
        }};
    const event::Answer answer{ask->purpose, std::visit(execute, ask->request)};
    node.asked.erase(ask);
    IsCoordinators(answer.purpose) ? StepCoordinator(node, answer) : Step(node, answer);
    return true;
  }

  void Do(Node& node, const action::Cancel& cancel) {
    node.asked.remove_if([&](const action::Ask& ask) { return ask.purpose == cancel.purpose; });
  }

  void Do(Node& node, const action::Ask& ask) {
    Do(node, action::Cancel{ask.purpose});
    node.asked.push_back(ask);
    if (!kPurposeNames.contains(ask.purpose)) return;
    if (ask.purpose == Purpose::kWriteProgress && !shows_progress_) return;
    std::string line = "> " + kPurposeNames.at(ask.purpose);
    if (const auto* txn = std::get_if<Txn>(&ask.request)) line += Gist(*txn);
    if (const auto* ending = std::get_if<Ending>(&ask.request)) line += Gist(ending->txn);
    Say(node, IsCoordinators(ask.purpose), line);
  }

  void DropCoordinator(Node& node) {
    node.coordinator.reset();
    node.members.reset();
    node.asked.remove_if([](const action::Ask& ask) { return IsCoordinators(ask.purpose); });
  }

  void StepCoordinator(Node& node, const CoordinatorMachine::Event& event) {
    for (const CoordinatorAction& action : node.coordinator.value().Step(event, now())) {
      std::visit(
          Overloaded{[&](const auto& request) { Do(node, request); }, [](action::KeepJobAlive) {},
                     [&](const action::Resign& resign) { Step(node, event::Broken{resign.why}); }},
          action);
    }
  }

  void Step(Node& node, const NodeMachine::Event& event) {
    const auto say = [&](const std::string& line) { Say(node, false, "> " + line); };
    const Overloaded act{
        [&](const auto& request) { Do(node, request); },
        [&](action::OpenSession) { say("open-session"), node.in_session = true; },
        [&](action::CloseSession) {
          say("close-session");
          DropCoordinator(node);
          node.in_session = false;
          node.lease = LeaseId::kNone;
          node.view.reset();
        },
        [&](action::Coordinate role) {
          say(role.claimed != 0 ? "start-coordinator" : "stop-coordinator");
          DropCoordinator(node);
          if (role.claimed == 0) return;
          node.coordinator.emplace(CoordinatorMachine::Config{node.machine.options(),
                                                              {},
                                                              role.claimed,
                                                              node.machine.session().record,
                                                              ++incarnations_,
                                                              1 << 20});
        },
        [&](const action::Joined& joined) {
          const Membership& own = node.round.emplace(joined.membership);
          say(StrCat("joined generation=", own.generation(), " rank=", own.rank, " size=", own.size,
                     " restarts=", own.sealed.restarts));
        },
        [&](const action::JoinFailed& failed) {
          say("join-failed: " + core::MessageOf(failed.why));
          store_.RevokeLease(failed.lease).IgnoreError();
        },
        [&](const action::RoundEnded& ended) { say("round-ended: " + ended.change.message); },
        [&](const action::FinishFailed& failed) {
          say("finish-failed: " + core::MessageOf(failed.why));
        },
        [&](const action::Left& left) {
          say("left" + (left.announcement ? Gist(*left.announcement) : ""));
          if (left.announcement) Commit(*left.announcement).value();
          store_.RevokeLease(left.lease).IgnoreError();
        },
        [&](const action::Warn& warning) { say("warn: " + warning.message); }};
    for (const NodeAction& action : node.machine.Step(event, now())) std::visit(act, action);
  }

  const bool shows_coordinator_;
  SimulatedStore sim_;
  Store store_ = sim_.Connect();
  MasterOptions options_;
  std::string shown_;
  bool shows_progress_ = false;
  std::list<Node> nodes_;
  std::uint64_t incarnations_ = 0;
  std::vector<std::string> lines_;
};

void ExpectToPlay(const std::string& folder, const std::string& name) {
  Stage stage(folder == "coordinator");
  const std::string path = StrCat(TESTDATA_PATH "/", folder, "/", name, ".txt");
  const std::string played =
      test::PlayScenarioFile(path, [&](const ScenarioInput& in) { return stage.Play(in); });
  EXPECT_EQ(test::ReadFile(path), played);
}

class NodeScenario : public testing::TestWithParam<std::string> {};
class CoordinatorScenario : public testing::TestWithParam<std::string> {};

TEST_P(NodeScenario, Plays) { ExpectToPlay("node", GetParam()); }
TEST_P(CoordinatorScenario, Plays) { ExpectToPlay("coordinator", GetParam()); }

INSTANTIATE_TEST_SUITE_P(, NodeScenario,
                         testing::ValuesIn(test::ScenariosIn(TESTDATA_PATH "/node")),
                         [](const auto& scenario) { return scenario.param; });
INSTANTIATE_TEST_SUITE_P(, CoordinatorScenario,
                         testing::ValuesIn(test::ScenariosIn(TESTDATA_PATH "/coordinator")),
                         [](const auto& scenario) { return scenario.param; });

}  // namespace
}  // namespace muster::rendezvous
