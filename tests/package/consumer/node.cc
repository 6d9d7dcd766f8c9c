#include "node.h"

#include <muster/connect.h>
#include <muster/master.h>

#include <iostream>
#include <string>

namespace {

absl::Status Join(const std::string& url, const std::string& name) {
  const auto store = muster::Connect(url);
  if (!store.ok()) return store.status();
  if (const auto put = store->Put("came/" + name, name); !put.ok()) return put.status();

  auto master = muster::Master::Create(*store, {.job = "job", .name = name, .min_peers = 3});
  if (!master.ok()) return master.status();
  const auto round = master->SyncPeers({.call = {.timeout = std::chrono::minutes(2)}});
  if (!round.ok()) return round.status();

  const auto came = store->GetPrefix("came/");
  if (!came.ok()) return came.status();
  std::cout << "rank " << round->rank << " of " << round->size << ", with";
  for (const auto& kv : came->kvs) std::cout << ' ' << kv.value;
  std::cout << std::endl;
  return master->Leave();
}

}  // namespace

int RunNode(const char* url, const char* name) {
  const absl::Status status = Join(url, name);
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
