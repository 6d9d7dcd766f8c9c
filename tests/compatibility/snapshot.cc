#include "compatibility/snapshot.h"

#include <map>
#include <set>
#include <sstream>
#include <stdexcept>

#include "absl/strings/str_format.h"
#include "muster/etcd_client.h"

namespace muster::test {
namespace {

// Nobody refreshes a loaded lease, so the time that it was granted for is of no use.
constexpr std::chrono::hours kLoadedTtl{1};
constexpr const char* kFiller = "filler";

// It makes no receipts.
Store RawClient(const EtcdCluster& etcd) {
  return RetryingEtcdClient::Create(
             {.endpoints = etcd.endpoints(),
              .retry = {.attempt_timeout = kPatience, .delivery = Delivery::kAtMostOnce}})
      .value();
}

std::string Escape(const std::string& bytes) {
  std::string text = "=";
  for (const unsigned char c : bytes) {
    const bool plain = c > ' ' && c <= '~' && c != '%';
    text += plain ? std::string(1, c) : absl::StrFormat("%%%02X", c);
  }
  return text;
}

std::string Unescape(const std::string& text) {
  std::string bytes;
  for (std::size_t i = 1; i < text.size(); i += text[i] == '%' ? 3 : 1) {
    bytes +=
        text[i] == '%' ? static_cast<char>(std::stoi(text.substr(i + 1, 2), nullptr, 16)) : text[i];
  }
  return bytes;
}

}  // namespace

std::string TakeSnapshot(const EtcdCluster& etcd) {
  std::ostringstream text;
  const ListResult all = RawClient(etcd).List(KeyRange::Prefix("")).value();
  for (const KeyValue& kv : all.kvs) {
    text << kv.create_revision << ' ' << kv.mod_revision << ' ' << kv.version << ' '
         << static_cast<std::int64_t>(kv.lease) << ' ' << Escape(kv.key) << ' ' << Escape(kv.value)
         << '\n';
  }
  return text.str();
}

void LoadSnapshot(const EtcdCluster& etcd, const std::string& snapshot) {
  const Store store = RawClient(etcd);
  std::map<Revision, Txn> writes;
  std::set<LeaseId> leases = {LeaseId::kNone};
  // No client writes or shows a receipt, so etcdctl puts those in last.
  std::string visible;
  std::map<std::string, std::string> receipts;
  std::istringstream text(snapshot);
  std::int64_t created = 0, modified = 0, version = 0, id = 0;
  for (std::string key, value; text >> created >> modified >> version >> id >> key >> value;) {
    if (key.find("/muster/v1/receipts/") != std::string::npos) {
      receipts[Unescape(key)] = Unescape(value);
      continue;
    }
    visible += absl::StrFormat("%d %d %d %d %s %s\n", created, modified, version, id, key, value);
    const LeaseId lease{id};
    if (leases.insert(lease).second) store.GrantLease(kLoadedTtl, {.id = lease}).value();
    const Op put = Op::Put(Unescape(key), Unescape(value), lease);
    for (int earlier = 0; earlier < version - 1; ++earlier) {
      writes[created + earlier].then.push_back(put);
    }
    writes[modified].then.push_back(put);
  }
  if (writes.empty()) throw std::runtime_error("the snapshot has no keys");
  // An empty etcd is at revision 1.
  const Revision last = writes.rbegin()->first;
  for (Revision revision = 2; revision <= last; ++revision) {
    writes[revision].then.push_back(Op::Put(kFiller, ""));
    store.Commit(writes[revision]).value();
  }
  store.Delete(kFiller).value();
  for (const auto& [key, value] : receipts) OutputOf(etcd.Etcdctl({"put", key, value}));
  if (TakeSnapshot(etcd) != visible) throw std::runtime_error("the snapshot did not load as it is");
}

}  // namespace muster::test
