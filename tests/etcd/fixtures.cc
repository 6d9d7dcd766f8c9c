#include "fixtures.h"

#include <algorithm>
#include <sstream>

#include "muster/log.h"

namespace muster::test {

RetryingEtcdClient ClientOf(Strings endpoints, EtcdOptions options) {
  options.endpoints = std::move(endpoints);
  return Must(RetryingEtcdClient::Create(std::move(options)));
}

RetryingEtcdClient ClientUsing(const Strings& endpoints, int index) {
  for (int tries = 0; tries < 200; ++tries) {
    RetryingEtcdClient client = ClientOf(endpoints);
    Must(client.Get("any"));
    if (client.state().endpoint == endpoints.at(static_cast<std::size_t>(index))) return client;
  }
  throw std::runtime_error("no client chose that member");
}

std::string ValueOf(const Store& store, const std::string& key) {
  const GetResult result = Must(store.Get(key));
  return result.kv ? result.kv->value : "(absent)";
}

Strings Pairs(const std::vector<KeyValue>& kvs) {
  Strings pairs;
  for (const KeyValue& kv : kvs) pairs.push_back(kv.key + "=" + kv.value);
  return pairs;
}

Strings KeysOnServer(const EtcdCluster& cluster, const std::string& prefix) {
  std::istringstream lines(OutputOf(cluster.Etcdctl({"get", "--prefix", "--keys-only", prefix})));
  Strings keys;
  for (std::string key; lines >> key;) keys.push_back(key);
  return keys;
}

WatchUpdate NextUpdate(Watcher& watcher) { return Must(watcher.Next({.timeout = kPatience})); }

Strings NextEvents(Watcher& watcher, std::size_t count) {
  Strings events;
  while (events.size() < count) {
    const WatchUpdate update = NextUpdate(watcher);
    if (update.snapshot) events.emplace_back("snapshot");
    for (const Event& event : update.events) {
      const KeyValue& kv = event.kv;
      events.push_back(event.type == Event::Type::kPut ? kv.key + "=" + kv.value : "-" + kv.key);
    }
  }
  return events;
}

LogCapture::LogCapture() {
  SetLogSink([this](LogLevel /*level*/, std::string_view line) { lines_.Add(std::string(line)); });
}

LogCapture::~LogCapture() { SetLogSink(nullptr); }

int LogCapture::Count(const std::string& text) const {
  FlushLog();
  const Strings lines = lines_.items();
  return static_cast<int>(std::count_if(lines.begin(), lines.end(), [&](const std::string& line) {
    return line.find(text) != std::string::npos;
  }));
}

}  // namespace muster::test
