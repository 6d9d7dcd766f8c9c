// Registers an address under the service "workers", and waits until enough others have too.
//
//   registry etcd://localhost:2379 node1:8000 2
//   registry etcd://localhost:2379 node2:8000 2
#include <muster/connect.h>
#include <muster/registry.h>

#include <chrono>
#include <cstdlib>
#include <iostream>
#include <thread>

namespace {

absl::Status Serve(const char* url, const char* address, int wanted) {
  const auto store = muster::Connect(url);
  if (!store.ok()) return store.status();
  const auto registry = muster::Registry::Create(*store, "workers");
  if (!registry.ok()) return registry.status();

  // The entry lasts as long as this object, and comes back by itself after an outage.
  auto registration = registry->Register(address);
  if (!registration.ok()) return registration.status();

  const auto workers = registry->WaitFor(wanted, {.timeout = std::chrono::minutes(1)});
  if (!workers.ok()) return workers.status();
  for (const muster::ServiceInstance& worker : *workers) {
    std::cout << "worker " << worker.index << " is at " << worker.address << std::endl;
  }

  std::this_thread::sleep_for(std::chrono::seconds(3));  // A real worker would serve here.
  return registration->Close();
}

}  // namespace

int main(int argc, char** argv) {
  const int wanted = argc == 4 ? std::atoi(argv[3]) : 0;
  if (wanted < 1) {
    std::cerr << "usage: registry URL HOST:PORT COUNT\n";
    return 2;
  }
  const absl::Status status = Serve(argv[1], argv[2], wanted);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
