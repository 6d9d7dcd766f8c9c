// Turns other launchers' settings into muster's.
#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "http/address.h"
#include "io/host_port.h"
#include "launch/config/raw_settings.h"

namespace muster::launch {
namespace {

constexpr const char* kNoStore = "memory://";

Value Derived(const Value& from, std::string text) {
  return {std::move(text), from.source, from.origin};
}

// For a setting that means one node and no store.
absl::Status KeepAlone(const Value& cause, RawSettings& raw) {
  const Value* size = raw.Get("nnodes");
  if (size != nullptr && size->origin == Origin::kFlag && size->text != "1" &&
      !size->text.starts_with("1:")) {
    return size->Error("does not go with " + cause.source + ", which means one node");
  }
  raw.Set("nnodes", Derived(cause, "1"));
  raw.Set("master", Derived(cause, kNoStore));
  raw.Erase("node-rank");
  return absl::OkStatus();
}

// torchrun ignores the keys that it does not know, so only those that would matter are refused.
absl::Status TranslateRendezvousConf(RawSettings& raw) {
  std::map<std::string, Value> conf;
  for (const std::string& item : SplitList(raw.Text("rdzv-conf"))) {
    const Value& all = *raw.Get("rdzv-conf");
    if (!absl::StrContains(item, '=')) return Derived(all, item).Error("is not KEY=VALUE");
    auto [key, text] =
        std::pair<std::string, std::string>(absl::StrSplit(item, absl::MaxSplits('=', 1)));
    absl::StripAsciiWhitespace(&key);
    absl::StripAsciiWhitespace(&text);
    if (key.starts_with("ssl_") || key.ends_with("cert") || key == "key" || key == "etcd_prefix" ||
        (key == "protocol" && text != "http") || (key == "store_type" && text != "tcp")) {
      return Derived(all, key).Error(
          "is a key that muster does not have; see --cacert and --master");
    }
    conf[key] = {text, all.source + " " + key, all.origin};
  }
  for (const auto& [key, name] : {std::pair("join_timeout", "timeout"),
                                  {"timeout", "timeout"},
                                  {"last_call_timeout", "last-call"}}) {
    if (conf.contains(key)) raw.Offer(name, conf[key]);
  }
  if (conf.contains("is_host")) {
    const absl::StatusOr<Value> is_host = conf["is_host"].AsSwitch();
    if (!is_host.ok()) return is_host.status();
    raw.Set("is-host", *is_host);
  }
  if (!conf.contains("keep_alive_interval") && !conf.contains("keep_alive_max_attempt")) {
    return absl::OkStatus();
  }
  conf.insert({{"keep_alive_interval", {"5"}}, {"keep_alive_max_attempt", {"3"}}});
  const auto interval = conf["keep_alive_interval"].Integer(1, 86'400);
  const auto attempts = conf["keep_alive_max_attempt"].Integer(1, 1'000);
  if (!interval.ok()) return interval.status();
  if (!attempts.ok()) return attempts.status();
  raw.Offer("ttl", Derived(*raw.Get("rdzv-conf"), std::to_string(*interval * *attempts)));
  return absl::OkStatus();
}

// Node 0 hosts a static job, unless nothing says that the address is that node's.
void OfferHostByRank(const Value& address, RawSettings& raw) {
  const Value* rank = raw.Get("node-rank");
  if (rank == nullptr) return;
  const bool chosen = address.origin != Origin::kScheduler || address.source == "MASTER_ADDR";
  const bool paired = rank->origin != Origin::kScheduler || rank->source == "RANK";
  if (chosen != paired || raw.Get("is-host")) return;
  raw.Set("is-host", Derived(*rank, rank->Integer(0, 0).ok() ? "true" : "false"));
}

absl::Status TranslateEndpoint(RawSettings& raw) {
  const std::string backend = raw.Find("rdzv-backend").value_or("static");
  const bool etcd = backend == "etcd" || backend == "etcd-v2";
  if (!etcd && backend != "c10d" && backend != "static") {
    return raw.Get("rdzv-backend")->Error("is not c10d, static, etcd or etcd-v2");
  }
  if (!raw.Get("rdzv-endpoint")) return absl::OkStatus();
  const Value endpoint = *raw.Get("rdzv-endpoint");
  for (const char* rival : {"master", "master-addr"}) {
    if (raw.Get(rival) && raw.Get(rival)->origin < endpoint.origin) return absl::OkStatus();
  }
  raw.Erase("master-addr");
  raw.Erase("master-port");
  // Under a dynamic back end torchrun ignores the rank, so scripts give any.
  const Value* rank = raw.Get("node-rank");
  if (backend != "static" && rank && rank->origin != Origin::kScheduler) raw.Erase("node-rank");

  std::string url = endpoint.text;
  if (url.ends_with(":0")) {  // torchrun's way to keep single-node jobs apart.
    if (raw.Get("master") && raw.Get("master")->origin == endpoint.origin) return absl::OkStatus();
    return KeepAlone({url, endpoint.source + " with port 0", endpoint.origin}, raw);
  }
  if (!absl::StrContains(url, "://")) {
    std::vector<std::string> hosts = SplitList(url);
    for (std::string& host : hosts) host = WithPort(host, etcd ? "2379" : "29400");
    url = (etcd ? "etcd://" : "") + absl::StrJoin(hosts, ",");
  }
  raw.Offer("master", Derived(endpoint, url));
  // To the static back end, an endpoint is another way to write the master's address and port.
  const absl::StatusOr<core::HostPort> where = core::ParseHostPort(url);
  if (backend == "static" && where.ok() && raw.Text("master") == url) {
    OfferHostByRank(endpoint, raw);
    raw.Set("master-addr", Derived(endpoint, where->host));
    raw.Set("master-port", Derived(endpoint, std::to_string(where->port)));
  }
  return absl::OkStatus();
}

absl::Status TranslateMasterAddress(RawSettings& raw) {
  const auto is_implied = [&](const char* name) {
    return !raw.Get(name) || raw.Get(name)->origin == Origin::kScheduler;
  };
  const Value *store = raw.Get("master"), *address = raw.Get("master-addr");
  // One node needs no master, and nor do nodes whose store is named in another way.
  const bool is_store =
      !IsAlone(raw) && !raw.Get("endpoints") &&
      (address ? !store || address->origin < store->origin : !store && !is_implied("master-port"));
  if (!is_store && is_implied("master-addr")) raw.Erase("master-addr");
  if (!is_store && is_implied("master-port")) raw.Erase("master-port");
  const Value* port = raw.Get("master-port");
  if (port && !port->Integer(0, 65'535).ok()) return port->Integer(0, 65'535).status();
  if (!is_store) return absl::OkStatus();

  if (!address) raw.Set("master-addr", Derived(*port, "127.0.0.1"));
  address = raw.Get("master-addr");
  if (address->text.empty()) return address->Error("is not an address");
  Value master = Derived(*address, WithPort(address->text, port ? port->text : "29500"));
  if (port && address->source != port->source) master.source += ", " + port->source;
  OfferHostByRank(*address, raw);
  if (const auto where = core::ParseHostPort(master.text); where.ok()) {
    raw.Set("master-port", Derived(master, std::to_string(where->port)));
    raw.Set("master-addr", Derived(master, where->host));
  }
  raw.Set("master", std::move(master));
  return absl::OkStatus();
}

// Paddle's fixed list of nodes: the first hosts the master, and each has its place as its rank.
void TranslateAddressList(RawSettings& raw) {
  const std::vector<std::string> hosts = SplitList(raw.Text("ips"));
  if (hosts.empty()) return;
  const Value list = *raw.Get("ips");
  raw.Offer("nnodes", Derived(list, std::to_string(hosts.size())));
  const std::string port = raw.Get("start-port") ? raw.Text("start-port") : "6070";
  raw.Offer("master", Derived(list, WithPort(hosts[0], port)));
  const auto own = std::find_if(hosts.begin(), hosts.end(), [&](const std::string& host) {
    if (raw.Get("host")) return host == raw.Text("host");
    const auto address = http::ParseNumeric({host, 0});
    return address && address->IsLocal();
  });
  if (own == hosts.end()) return;
  raw.Offer("host", Derived(list, *own));
  raw.Offer("node-rank", Derived(list, std::to_string(own - hosts.begin())));
  raw.Offer("is-host", Derived(list, own == hosts.begin() ? "true" : "false"));
}

absl::Status TranslatePaddleModes(RawSettings& raw) {
  if (const Value* mode = raw.Get("run-mode"); mode != nullptr && mode->text != "collective") {
    return mode->Error("is a mode that muster does not have; it launches collective jobs only");
  }
  if (const Value* level = raw.Get("elastic-level")) {
    const auto number = level->Integer(-1, 1);
    if (!number.ok()) return number.status();
    if (*number == -1) raw.Offer("max-restarts", Derived(*level, "0"));
  }
  if (raw.Text("node-rank") == "-1") raw.Erase("node-rank");
  return absl::OkStatus();
}

absl::Status TranslateStandalone(RawSettings& raw) {
  if (!raw.Flag("standalone")) return absl::OkStatus();
  for (const char* name :
       {"master-addr", "master-port", "rdzv-backend", "rdzv-endpoint", "rdzv-conf", "ips"}) {
    raw.Erase(name);
  }
  return KeepAlone(*raw.Get("standalone"), raw);
}

// A platform's variables may place this node in a larger job than the one that was typed.
void DropPlaceInLargerJob(RawSettings& raw) {
  const Value* rank = raw.Get("node-rank");
  if (!IsAlone(raw) || !rank || rank->origin <= raw.Get("nnodes")->origin || rank->text == "0") {
    return;
  }
  const Origin origin = rank->origin;
  for (const char* name : {"node-rank", "master-addr"}) {
    if (raw.Get(name) && raw.Get(name)->origin == origin) raw.Erase(name);
  }
}

}  // namespace

absl::Status Translate(RawSettings& raw) {
  absl::Status status = TranslatePaddleModes(raw);
  status.Update(TranslateStandalone(raw));
  status.Update(TranslateRendezvousConf(raw));
  status.Update(TranslateEndpoint(raw));
  TranslateAddressList(raw);
  raw.Offer("nnodes", {"1", "default", Origin::kDefault});
  DropPlaceInLargerJob(raw);
  status.Update(TranslateMasterAddress(raw));
  if (raw.Flag("stop-in-doubt")) {
    raw.Set("outage-limit", Derived(*raw.Get("stop-in-doubt"), "0s"));
  }
  return status;
}

}  // namespace muster::launch
