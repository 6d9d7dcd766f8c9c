// Turns other launchers' settings into muster's.
#include <glob.h>
#include <sched.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "http/address.h"
#include "launch/config/raw_settings.h"

namespace muster::launch {
namespace {

constexpr const char* kNoStore = "memory://";

Value Derived(const Value& from, std::string text) {
  return {std::move(text), from.source, from.origin};
}

absl::Status TranslateRendezvousConf(RawSettings& raw) {
  const Value* conf = raw.Get("rdzv-conf");
  for (const std::string& item : SplitList(raw.Text("rdzv-conf"))) {
    const std::pair<std::string, std::string> entry = absl::StrSplit(item, absl::MaxSplits('=', 1));
    const auto& [key, text] = entry;
    const Value value{text, conf->source + " " + key, conf->origin};
    if (key == "join_timeout" || key == "timeout") {
      raw.Offer("timeout", value);
    } else if (key == "last_call_timeout") {
      raw.Offer("last-call", value);
    } else if (key == "is_host") {
      return Derived(*conf, key).Error("is not needed: the node that owns the endpoint hosts it");
    } else if (key != "close_timeout" && key != "read_timeout") {
      return Derived(*conf, key).Error("is a key that muster does not have");
    }
  }
  return absl::OkStatus();
}

absl::Status TranslateEndpoint(RawSettings& raw) {
  const std::string backend = raw.Text("rdzv-backend");
  const bool etcd = backend == "etcd" || backend == "etcd-v2";
  if (!etcd && !backend.empty() && backend != "c10d" && backend != "static") {
    return raw.Get("rdzv-backend")->Error("is not c10d, static, etcd or etcd-v2");
  }
  const std::string text = raw.Text("rdzv-endpoint");
  if (text.empty()) return absl::OkStatus();
  std::string url = text;
  if (text.ends_with(":0")) {
    url = kNoStore;  // torchrun's way to keep single-node jobs apart.
  } else if (text.find("://") == std::string::npos) {
    std::vector<std::string> hosts = SplitList(text);
    for (std::string& host : hosts) host = WithPort(host, etcd ? "2379" : "29400");
    url = (etcd ? "etcd://" : "") + absl::StrJoin(hosts, ",");
  }
  raw.Offer("master", Derived(*raw.Get("rdzv-endpoint"), url));
  return absl::OkStatus();
}

absl::Status TranslateMasterAddress(RawSettings& raw) {
  const Value *address = raw.Get("master-addr"), *port = raw.Get("master-port");
  if (port != nullptr) {
    if (const auto number = port->Integer(0, 65'535); !number.ok()) return number.status();
  }
  if (address != nullptr && address->text.empty()) return address->Error("is not an address");
  // One node needs no master. Nor is a scheduler's address mixed with a port meant for no master.
  if (IsAlone(raw) ||
      (address == nullptr && (port == nullptr || port->origin == Origin::kScheduler))) {
    return absl::OkStatus();
  }
  Value master = Derived(address != nullptr ? *address : *port,
                         WithPort(address != nullptr ? address->text : "127.0.0.1",
                                  port != nullptr ? port->text : "29500"));
  if (address != nullptr && port != nullptr && address->source != port->source) {
    master.source += ", " + port->source;
  }
  raw.Offer("master", std::move(master));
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
  const Value standalone = *raw.Get("standalone");
  const Value* size = raw.Get("nnodes");
  if (size != nullptr && size->origin == Origin::kFlag && size->text != "1" &&
      !size->text.starts_with("1:")) {
    return size->Error("does not go with " + standalone.source + ", which means one node");
  }
  raw.Set("nnodes", Derived(standalone, "1"));
  raw.Set("master", Derived(standalone, kNoStore));
  raw.Erase("node-rank");
  return absl::OkStatus();
}

std::size_t CountGpus(const Environment& env) {
  for (const char* name : {"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"}) {
    if (!env.contains(name)) continue;
    const std::vector<std::string> ids = SplitList(env.at(name));
    return std::find(ids.begin(), ids.end(), "-1") - ids.begin();
  }
  glob_t files{};
  const std::size_t count = glob("/dev/nvidia[0-9]*", 0, nullptr, &files) == 0 ? files.gl_pathc : 0;
  globfree(&files);
  return count;
}

std::size_t CountCpus() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
}

absl::Status TranslateWorkerCount(const Environment& env, RawSettings& raw) {
  if (const Value* devices = raw.Get("devices")) {
    raw.Offer("nproc-per-node", Derived(*devices, std::to_string(SplitList(devices->text).size())));
  }
  const std::string kind = absl::AsciiStrToLower(raw.Text("nproc-per-node"));
  if (kind != "auto" && kind != "gpu" && kind != "cpu") return absl::OkStatus();
  const Value asked = *raw.Get("nproc-per-node");
  const std::size_t gpus = kind == "cpu" ? 0 : CountGpus(env);
  if (kind == "gpu" && gpus == 0) return asked.Error("was asked for, but no GPU is visible");
  raw.Set("nproc-per-node",
          {std::to_string(gpus > 0 ? gpus : CountCpus()), asked.source + " " + kind, asked.origin});
  return absl::OkStatus();
}

}  // namespace

absl::Status Translate(const Environment& env, RawSettings& raw) {
  absl::Status status = TranslatePaddleModes(raw);
  status.Update(TranslateRendezvousConf(raw));
  status.Update(TranslateEndpoint(raw));
  TranslateAddressList(raw);
  raw.Offer("nnodes", {"1", "default", Origin::kDefault});
  status.Update(TranslateMasterAddress(raw));
  status.Update(TranslateStandalone(raw));
  status.Update(TranslateWorkerCount(env, raw));
  if (raw.Flag("stop-in-doubt")) {
    raw.Set("outage-limit", Derived(*raw.Get("stop-in-doubt"), "0s"));
  }
  return status;
}

}  // namespace muster::launch
