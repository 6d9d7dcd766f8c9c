// The baseline of etcd-cpp-apiv3: its blocking client, at its default settings.
// Usage: apiv3_worker get|put ENDPOINT CALLERS
#include <etcd/SyncClient.hpp>
#include <stdexcept>

#include "measure.h"

int main(int argc, char** argv) {
  const std::vector<std::string> args(argv + 1, argv + argc);
  etcd::SyncClient client("http://" + args.at(1));
  const bool put = args.at(0) == "put";
  muster::bench::MeasureCalls(std::stoi(args.at(2)), [&](const std::string& key) {
    const etcd::Response response = put ? client.put(key, muster::bench::kValue) : client.get(key);
    if (!response.is_ok()) throw std::runtime_error(response.error_message());
  });
}
