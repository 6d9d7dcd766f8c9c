// Gathers all workers' ranks, waits for the key "go", and exits with 0 if each rank is in its
// place.
#include <iostream>
#include <string>

#include "muster/worker.h"

namespace {

absl::Status GatherRanks() {
  const auto worker = muster::Worker::Attach();
  if (!worker.ok()) return worker.status();
  const auto ranks = worker->AllGather("ranks", std::to_string(worker->rank()));
  if (!ranks.ok()) return ranks.status();
  for (int rank = 0; rank < worker->world_size(); ++rank) {
    if ((*ranks)[rank] != std::to_string(rank)) return absl::InternalError("a rank is misplaced");
  }
  return worker->WaitFor("go").status();
}

}  // namespace

int main() {
  const absl::Status status = GatherRanks();
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : muster::IsRoundOver(status) ? 2 : 1;
}
