// A launcher's loop: joins, works until the round ends, and joins again until the job is done.
// Start a few, kill some, start more, and watch `muster status JOB --watch`.
//
//   elastic URL JOB MIN:MAX NAME SECONDS_OF_WORK
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <string>

#include "muster/connect.h"
#include "muster/master.h"

namespace {

using muster::Change;

// Returns what ended the round.
absl::StatusOr<Change> Work(muster::Master& master, const muster::Round& round,
                            muster::Duration work) {
  // Rank 0 hands out what the others need, as it would an NCCL id.
  absl::Status shared = absl::OkStatus();
  if (round.rank == 0) shared = master.Set(round, "id", master.name());
  if (shared.ok()) shared = master.WaitFor(round, "id").status();
  if (shared.ok()) shared = master.Barrier(round, "ready");
  if (muster::IsRoundOver(shared)) return master.WaitForChange(round);
  if (!shared.ok()) return shared;
  std::cout << "generation " << round.generation << ": rank " << round.rank << " of " << round.size
            << std::endl;

  // A real launcher runs its workers here, and calls ReportFailure if one of them fails.
  auto change = master.WaitForChange(round, {.timeout = work});
  if (!absl::IsDeadlineExceeded(change.status())) return change;
  return master.Finish(round);
}

absl::Status RunJob(muster::Master& master, muster::Duration work) {
  const auto show = [](const muster::Progress& progress) {
    std::cerr << "waiting: " + ToString(progress) + "\n";
  };
  for (;;) {
    const auto round = master.SyncPeers({.on_progress = show});
    if (muster::IsJobEnded(round.status())) {  // A spare is released.
      const auto status = master.GetStatus();
      if (status.ok() && status->state == muster::JobState::kCompleted) return absl::OkStatus();
    }
    if (!round.ok()) return round.status();
    const auto change = Work(master, *round, work);
    if (!change.ok()) return change.status();
    std::cout << change->message << std::endl;
    if (change->job_state == muster::JobState::kCompleted) return absl::OkStatus();
    // After any other end of the job, or the loss of its name, SyncPeers gives the error.
  }
}

absl::Status Main(char** words) {
  const auto store = muster::Connect(words[0]);
  if (!store.ok()) return store.status();
  const auto size = muster::ParseJobSize(words[2]);
  if (!size.ok()) return size.status();
  auto master = muster::Master::Create(*store, {.job = words[1],
                                                .name = words[3],
                                                .min_peers = size->min_peers,
                                                .max_peers = size->max_peers,
                                                .last_call = std::chrono::seconds(2),
                                                .heartbeat_ttl = std::chrono::seconds(3)});
  if (!master.ok()) return master.status();
  absl::Status status = RunJob(*master, std::chrono::seconds(std::atoi(words[4])));
  status.Update(master->Leave());
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 6) {
    std::cerr << "usage: elastic URL JOB MIN:MAX NAME SECONDS_OF_WORK\n";
    return 2;
  }
  const absl::Status status = Main(argv + 1);
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
