#include "launch/joiner.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <set>
#include <utility>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "base/log.h"
#include "base/status.h"
#include "base/text.h"
#include "io/loop.h"
#include "launch/dead_launcher.h"
#include "launch/network.h"
#include "launch/report.h"
#include "muster/errors.h"

namespace muster::launch {
namespace {

constexpr Duration kNameLimit{60'000};
constexpr Duration kKillLimit{10'000};
constexpr Duration kSparePause{500};

}  // namespace

void SleepFor(Duration pause, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, pause, [] { return false; });
}

bool IsAwaitingMembers(const JobStatus& job, const std::string& own) {
  std::set<std::string> back = {own};
  for (const auto* names : {&job.waiting, &job.quarantined, &job.drained}) {
    back.insert(names->begin(), names->end());
  }
  return job.state == JobState::kPending &&
         std::any_of(job.peers.begin(), job.peers.end(), [&](const PeerStatus& peer) {
           return peer.alive && !back.contains(peer.name);
         });
}

void Joiner::SayIfSetAside(const Master& master) const {
  const JobStatus job =
      master.GetStatus({.timeout = kBriefCall, .stop = stop_}).value_or(JobStatus());
  const auto among = [&](const auto& names) {
    return std::count(names.begin(), names.end(), master.name()) > 0;
  };
  if (!among(job.quarantined) && !among(job.drained)) return;
  core::Log(LogLevel::kWarning,
            absl::StrCat("this node is ", among(job.drained) ? "drained" : "quarantined",
                         ", and takes no rank until `muster admit`"));
}

absl::StatusOr<std::string> Joiner::Resolve(const std::string& host,
                                            const std::string& whose) const {
  auto address = AwaitName(host, std::min(options_.join_timeout, kNameLimit), stop_);
  if (address.ok() || absl::IsCancelled(address.status())) return address;
  return absl::InvalidArgumentError(
      absl::StrCat(whose, " advertises ", core::Quote(host), ", which does not resolve (",
                   address.status().message(), "); give it --host ADDRESS"));
}

absl::StatusOr<Master> Joiner::CreateMaster(const std::stop_token& stop) {
  stop_ = stop;
  MasterOptions node = options_.node;
  const bool chosen = !node.address.empty();
  if (!chosen) {
    const bool alone = std::max(node.min_peers, node.max_peers) == 1;
    node.address = alone ? "127.0.0.1" : AddressTowards(options_.store_url, stop_);
  }
  const absl::StatusOr<std::string> address = Resolve(node.address, "this node");
  if (!address.ok()) return address.status();
  card_ = {node.address, *address, chosen, NetworkId()};
  card_.id = absl::StrCat(absl::Hex(absl::Uniform<std::uint64_t>(absl::BitGen())));
  absl::StatusOr<core::Fd> id_socket = BindLauncherId(card_.id);
  if (!id_socket.ok()) return id_socket.status();
  id_socket_ = *std::move(id_socket);
  node.address = *address;
  node.started = node.started.value_or(started_);
  // Its place must outlast the time that it may take to hear of a change, to stop its workers and
  // to check itself.
  const Duration stopping = std::min<Duration>(options_.grace_period, std::chrono::days(1));
  const Duration checking = options_.node_check.empty()
                                ? Duration()
                                : std::min<Duration>(options_.join_timeout, std::chrono::days(1));
  node.rejoin_timeout =
      std::max(node.rejoin_timeout, node.heartbeat_ttl + stopping + checking + kKillLimit);
  return Master::Create(store_, std::move(node));
}

absl::StatusOr<Roster> Joiner::Join(Master& master, const std::string& unfit, Duration extra,
                                    const std::stop_token& stop,
                                    const std::function<void()>& on_spare) {
  stop_ = stop;
  const CallOptions brief{.timeout = std::min(options_.join_timeout, kBriefCall), .stop = stop_};
  const bool gone = !has_joined_ && IsNamesakeGone(store_, options_.node, brief);
  // Held until the workers are about to start.
  const absl::StatusOr<HeldPorts> ports = HoldFreePorts(options_.workers + 1, card_.ports);
  if (!ports.ok()) return ports.status();
  card_.ports = ports->numbers;
  card_.stamp = absl::FormatTime("%Y%m%dT%H%M%E3SZ", absl::Now(), absl::UTCTimeZone());
  const absl::StatusOr<Round> round =
      Sync(master, unfit, extra, /*await_namesake=*/!gone, on_spare);
  if (!round.ok()) return round.status();
  // One node reads them for all, since they grow with the job.
  if (round->rank == 0 && round->cause && round->cause->kind == RestartCause::Kind::kHang) {
    const auto stacks = GetStacks(store_, options_.node.job, *round->cause, brief);
    if (stacks.ok() && !stacks->empty()) core::Log(LogLevel::kInfo, StacksText(*stacks));
  }

  absl::StatusOr<Roster> roster = ReadRoster(*round);
  absl::Status usable = roster.status();
  if (round->size % options_.node.node_multiple != 0) {
    usable = absl::InvalidArgumentError("the nodes disagree about --node-multiple");
  }
  if (usable.ok()) {
    usable =
        Resolve(roster->nodes[0].host, "the node " + core::Quote(round->peers[0].name)).status();
  }
  if (absl::IsInvalidArgument(usable)) {
    master
        .SetStatus(*round, JobState::kFailed, core::MessageOf(usable),
                   {.timeout = kBriefCall, .stop = stop_})
        .IgnoreError();
  }
  if (!usable.ok()) return usable;
  return roster;
}

absl::StatusOr<Round> Joiner::Sync(Master& master, const std::string& unfit, Duration extra,
                                   bool await_namesake, const std::function<void()>& on_spare) {
  // on_progress runs only within SyncPeers, so what it writes needs no lock.
  bool was_spare = false, was_member = has_joined_ && unfit.empty();
  progress_ = {};
  const SyncOptions sync{
      .value = Encode(card_, options_.value),
      .rank = options_.node_rank,
      .on_progress =
          [&](const Progress& progress) {
            if (progress.spare && std::exchange(was_member, false)) SayIfSetAside(master);
            was_spare |= progress.spare;
            if (progress.spare) on_spare();
            progress_ = progress;
            if (options_.on_progress) options_.on_progress(progress);
          },
      .call = {.timeout = std::min(options_.join_timeout, kForever - extra) + extra, .stop = stop_},
      .await_namesake = await_namesake,
      .unfit = unfit};
  absl::StatusOr<Round> round;
  std::optional<core::TimePoint> spare_at;  // When it last knew that the job ran without it.
  while (true) {
    was_spare = false;
    round = master.SyncPeers(sync);
    const absl::Status& error = round.status();
    if (was_spare) spare_at = std::chrono::steady_clock::now();
    const bool timed_out = absl::IsDeadlineExceeded(error) && !IsUnreachable(error);
    if (timed_out && was_spare) continue;
    const bool store_trouble = IsUnreachable(error) || absl::IsResourceExhausted(error);
    if (!timed_out && !(store_trouble && spare_at)) break;

    // The wait may have been too short, or the store too far away, for any news.
    const absl::StatusOr<JobStatus> job = master.GetStatus({.timeout = kBriefCall, .stop = stop_});
    const auto now = std::chrono::steady_clock::now();
    const bool working = job.ok() && (job->state == JobState::kRunning ||
                                      (spare_at && IsAwaitingMembers(*job, master.name())));
    if (working) spare_at = now;
    const bool forming =
        job.ok() ? job->state == JobState::kPending && !working : !IsUnreachable(job.status());
    if (!spare_at || (forming && !IsUnreachable(error)) ||
        now > core::Later(*spare_at, options_.outage_limit)) {
      break;
    }
    SleepFor(kSparePause, stop_);
  }
  has_joined_ |= round.ok();
  if (options_.on_progress) options_.on_progress(std::nullopt);
  return round;
}

bool Joiner::MissesOnlyFinishedNodes(const JobStatus& status) const {
  const std::vector<std::string>& missing = progress_.missing;
  const auto finished_and_missing = [&](const PeerStatus& peer) {
    return peer.finished && std::count(missing.begin(), missing.end(), peer.name) > 0;
  };
  return progress_.missing_count > 0 &&
         progress_.missing_count ==
             std::count_if(status.peers.begin(), status.peers.end(), finished_and_missing);
}

}  // namespace muster::launch
