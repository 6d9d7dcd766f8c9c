#include <array>
#include <future>
#include <optional>

#include "muster/master.h"
#include "soak/activities.h"

namespace muster::soak {
namespace {

using namespace std::chrono_literals;

constexpr const char* kJob = "soak";
constexpr int kNodes = 3;
constexpr int kMortal = kNodes - 1;  // It has a connection of its own, which dies with it.

enum class Ending {
  kRestart,
  kWorkerFails,
  kNodeStartsAgain,
  kOperatorRestarts,
  kNodeDies,
  kNodeLeaves,
  kJobCompletes,
  kJobIsStopped,
};
constexpr int kEndings = 8;

class RoundsActivity : public Activity {
 public:
  RoundsActivity(Store store, Endpoints endpoints)
      : store_(store),
        endpoints_(std::move(endpoints)),
        observer_(SubscribeToJob(store, kJob, [](const auto&) {})) {
    // A job keeps its last 64 events and 8 runs, so its record grows until it has had that many.
    for (int run = 0; run < 24; ++run) {
      Sync();
      End(Ending::kJobCompletes);
    }
  }

  void Step(int number) override {
    try {
      Sync();
      Work(number);
      End(static_cast<Ending>(number % kEndings));
    } catch (const CallFailed&) {
      for (std::optional<Master>& node : nodes_) {
        if (node) node->Leave().IgnoreError();
        node.reset();
      }
      throw;
    }
  }

 private:
  template <class Function>
  void OnEachNode(Function function) {
    std::vector<std::future<void>> calls;
    for (int i = 0; i < kNodes; ++i) {
      calls.push_back(std::async(std::launch::async, [&, i] { function(*nodes_[i], rounds_[i]); }));
    }
    for (std::future<void>& call : calls) call.get();
  }

  void StartNode(int index, std::string name) {
    const bool mortal = index == kMortal;
    nodes_[index].reset();
    nodes_[index] = Must(Master::Create(mortal ? NewClient(endpoints_) : store_,
                                        {.job = kJob,
                                         .name = std::move(name),
                                         .min_peers = kNodes,
                                         .heartbeat_ttl = mortal ? 3s : 10s}));
  }

  void Sync() {
    for (int i = 0; i < kNodes; ++i) {
      if (!nodes_[i]) StartNode(i, "node" + std::to_string(++names_));
    }
    const std::int64_t last = rounds_[0].generation;
    OnEachNode([](Master& node, Round& round) {
      round = Must(node.SyncPeers({.on_progress = [](const Progress&) {}, .call = kWait}));
      Require(round.peers.at(round.rank).name == node.name(), "a node has another's rank");
    });
    Require(rounds_[0].generation > last, "a generation came twice");
    for (const Round& round : rounds_) {
      if (round.generation != rounds_[0].generation) throw CallFailed("a round ended at once");
      Require(round.peers == rounds_[0].peers, "the nodes of a round have different rosters");
    }
  }

  void Work(int number) {
    const std::string name = "step" + std::to_string(number);
    Must(nodes_[0]->Set(rounds_[0], name, "value"));
    OnEachNode([&](Master& node, const Round& round) {
      const Subscription change = node.SubscribeToChange(round, [](const auto&) {});
      if (number % 3 == 0) Must(node.Barrier(round, name, kWait));
      if (number % 3 == 1) Must(node.AllGather(round, name, node.name(), kWait));
      if (number % 3 == 2) Must(node.WaitFor(round, name, kWait));
    });
  }

  void End(Ending ending) {
    switch (ending) {
      case Ending::kRestart:
        return Must(nodes_[1]->RequestRestart(rounds_[1]));
      case Ending::kWorkerFails:
        return Must(nodes_[1]->ReportFailure(rounds_[1], {.exit_code = 7}));
      case Ending::kNodeStartsAgain:
        return StartNode(kMortal, nodes_[kMortal]->name());
      case Ending::kOperatorRestarts:
        return Must(RestartJob(store_, kJob));
      case Ending::kNodeDies:
        nodes_[kMortal].reset();
        Must(nodes_[0]->WaitForChange(rounds_[0], kWait));
        return;
      case Ending::kNodeLeaves:
        Must(nodes_[1]->Leave());
        return nodes_[1].reset();
      case Ending::kJobCompletes:
        OnEachNode([](Master& node, const Round& round) { Must(node.Finish(round, kWait)); });
        break;
      case Ending::kJobIsStopped:
        Must(StopJob(store_, kJob));
        break;
    }
    // The first node's Master lasts, through all the runs.
    OnEachNode([](Master& node, const Round&) { Must(node.Leave()); });
  }

  const Store store_;
  const Endpoints endpoints_;
  const Subscription observer_;
  std::array<std::optional<Master>, kNodes> nodes_;
  std::array<Round, kNodes> rounds_;
  int names_ = 0;
};

}  // namespace

std::unique_ptr<Activity> Rounds(Store store, Endpoints endpoints) {
  return std::make_unique<RoundsActivity>(store, std::move(endpoints));
}

}  // namespace muster::soak
