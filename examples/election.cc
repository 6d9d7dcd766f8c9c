// Waits to be the leader, writes some checkpoints that no deposed leader can overwrite, and
// resigns.
//
//   election etcd://localhost:2379 node1
//   election etcd://localhost:2379 node2
#include <muster/connect.h>
#include <muster/election.h>

#include <chrono>
#include <iostream>
#include <string>
#include <thread>

namespace {

absl::Status Lead(const char* url, const std::string& name) {
  const auto store = muster::Connect(url);
  if (!store.ok()) return store.status();
  const auto election = muster::Election::Create(*store, "chief");
  if (!election.ok()) return election.status();

  const muster::Subscription observer = election->Subscribe([](const auto& leader) {
    if (leader.ok() && *leader) std::cerr << "the leader is " + (*leader)->value + "\n";
  });

  auto leadership = election->Campaign(name);
  if (!leadership.ok()) return leadership.status();

  for (int step = 1; step <= 3; ++step) {
    std::this_thread::sleep_for(std::chrono::milliseconds(300));  // A real chief would work here.
    const std::string checkpoint = "step " + std::to_string(step) + " by " + name;
    const auto written = store->Commit(
        {.when = {leadership->fence()}, .then = {muster::Op::Put("checkpoint", checkpoint)}},
        {.call = {.stop = leadership->lost()}});
    if (!written.ok()) return written.status();
    if (!written->succeeded) return absl::AbortedError(name + " is no longer the leader");
    std::cout << checkpoint << std::endl;
  }
  return leadership->Release();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: election URL NAME\n";
    return 2;
  }
  const absl::Status status = Lead(argv[1], argv[2]);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
