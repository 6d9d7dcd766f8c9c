#include "storm.h"

#include <random>

#include "absl/strings/str_cat.h"
#include "world.h"

namespace muster::test {
namespace {

using absl::StrCat;

class Author {
 public:
  Author(int seed, const std::string& job_flags) : random_(seed) {
    const int min = 1 + Below(3);
    const int max = min + Below(3);
    const int restarts = Below(4);
    storm_.scenario = StrCat("job seed=", seed, " min=", min, " max=", max, " restarts=", restarts,
                             Below(4) == 0 ? " gathers" : "", job_flags);
    world_.emplace(ScenarioInput(storm_.scenario));
    storm_.scenario += '\n';
    percent_ = 4 * Below(4);
  }

  Storm Write() && {
    for (int nodes = world_->options().min_peers + Below(3); nodes > 0; --nodes) Start();
    // Often the next one lands while the job is still dealing with this one.
    for (int faults = 1 + Below(12); faults > 0; --faults) {
      Wait(Below(3) == 0 ? 7'000 : 400);
      Strike();
    }
    Wait(400);
    Say("heal-all");
    percent_ = 0;
    // A node that comes late may yet find that the job has ended, or that it was replaced.
    for (int tries = 0; tries < 20 && !storm_.failed; ++tries) {
      Say("expect-whole");
      if (world_->LiveNodes().empty()) break;
      if (Succeed()) {
        Wait(2'000);
      } else {
        Start();
      }
    }
    Say("expect-ended");
    storm_.rounds = world_->auditor().rounds();
    return std::move(storm_);
  }

 private:
  int Below(int limit) { return static_cast<int>(random_() % limit); }
  std::string UpTo(int millis) { return ScenarioTime(Duration(1 + Below(millis))); }
  void Wait(int most_millis) {
    at_ = world_->now() + Duration(Below(most_millis));
    Say("wait");
  }

  void Say(const std::string& input) {
    if (storm_.failed) return;
    const std::string line = StrCat(ScenarioTime(std::max(at_, world_->now())), " ", input);
    const ScenarioInput parsed(line);
    const std::vector<std::string> violations = world_->Play(parsed);
    ++storm_.inputs[parsed.name()];
    storm_.scenario += line + '\n';
    for (const std::string& violation : violations) storm_.scenario += "    " + violation + '\n';
    storm_.failed = !violations.empty();
  }

  void Start(const std::string& name = "") {
    const std::string node = StrCat("node=n", ++started_);
    std::string line = StrCat("start ", node, name.empty() ? "" : " name=", name);
    line += " stopping=" + UpTo(Below(4) == 0 ? 4'000 : 300);
    if (percent_ > 0 && Below(3) == 0)
      line += " timeout=" + ScenarioTime(Duration(1'500 + Below(3'000)));
    Say(line);
    if (percent_ > 0) Say(StrCat("lossy ", node, " percent=", percent_, " jitter=", UpTo(80)));
  }

  bool Succeed() {
    bool any = false;
    for (const SimulatedNode* node : world_->LiveNodes()) {
      any |= node->working() || node->state() == launch::Supervisor::State::kFinishing;
      if (node->working()) Say("worker-succeeds node=" + node->label());
    }
    return any;
  }

  void Strike() {
    const std::vector<const SimulatedNode*> live = world_->LiveNodes();
    const int choice = Below(100);
    if (choice < 14 || live.empty()) return Start();
    const SimulatedNode* victim = live[Below(static_cast<int>(live.size()))];
    // The coordinator is hit more often.
    for (const SimulatedNode* node : live) {
      if (node->coordinates() && Below(3) == 0) victim = node;
    }
    if (choice < 20) return Start(victim->name());
    if (choice < 26) return void(Succeed());
    static const std::map<int, std::string> kBelow = {{34, "kill node="},
                                                      {38, "shutdown node="},
                                                      {46, "partition node="},
                                                      {51, "stall node="},
                                                      {56, "freeze node="},
                                                      {63, "heal-all"},
                                                      {65, "drain node="},
                                                      {66, "admit node="},
                                                      {78, "worker-fails node="},
                                                      {83, "worker-succeeds node="},
                                                      {89, "restart-job"},
                                                      {92, "stop-job"},
                                                      {97, "compact"},
                                                      {100, "wipe"}};
    const std::string& input = kBelow.upper_bound(choice)->second;
    Say(input.ends_with('=') ? input + victim->label() : input);
  }

  std::mt19937_64 random_;
  Storm storm_;
  std::optional<World> world_;
  Duration at_{};
  int percent_ = 0;
  int started_ = 0;
};

}  // namespace

Storm PlayStorm(int seed, const std::string& job_flags) { return Author(seed, job_flags).Write(); }

}  // namespace muster::test
