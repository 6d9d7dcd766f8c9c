#include "rendezvous/options.h"

#include <arpa/inet.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "absl/random/random.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/text.h"
#include "rendezvous/format/limits.h"
#include "rendezvous/format/names.h"
#include "store/retry.h"

namespace muster {
namespace rendezvous {
namespace {

constexpr std::chrono::seconds kLongestTtl = std::chrono::days(365);
constexpr std::chrono::seconds kLongestRetention = std::chrono::days(100 * 365);

template <class... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

absl::Status CheckSize(int min_peers, int max_peers) {
  if (min_peers < 1) return Invalid("a job needs at least 1 node, not ", min_peers);
  if (max_peers < min_peers) {
    return Invalid("the minimum of ", min_peers, " nodes is above the maximum of ", max_peers);
  }
  if (max_peers > kMaxPeers) {
    return Invalid(max_peers, " nodes are more than the limit of ", kMaxPeers);
  }
  return absl::OkStatus();
}

std::string UniqueName() {
  std::array<char, 129> host{};
  const bool named = gethostname(host.data(), host.size() - 1) == 0 && host[0] != '\0';
  return absl::StrCat(named ? host.data() : "node", "-",
                      absl::Hex(absl::Uniform<std::uint32_t>(absl::BitGen()), absl::kZeroPad8));
}

// IPv4 addresses are mapped into IPv6.
std::optional<std::string> AddressBytes(std::string text) {
  if (text.find('\0') != std::string::npos) return std::nullopt;
  if (text.starts_with('[')) {
    text = text.substr(1, text.find(']') - 1);
  } else if (std::count(text.begin(), text.end(), ':') == 1) {
    text.resize(text.find(':'));
  }
  if (text.find(':') == std::string::npos) text = "::ffff:" + text;
  std::string bytes(sizeof(in6_addr), '\0');
  if (inet_pton(AF_INET6, text.c_str(), bytes.data()) != 1) return std::nullopt;
  return bytes;
}

}  // namespace

absl::Status CheckName(std::string_view what, std::string_view name) {
  if (name.empty()) return Invalid(core::ToAbsl(what), " is empty");
  if (name.size() <= kMaxNameBytes) return absl::OkStatus();
  return Invalid(core::ToAbsl(what), " has ", name.size(), " bytes, and the limit is ",
                 kMaxNameBytes);
}

absl::Status CheckValue(std::string_view value) {
  if (value.size() <= kMaxValueBytes) return absl::OkStatus();
  return Invalid("the value has ", value.size(), " bytes, and the limit is 64 KiB");
}

absl::StatusOr<MasterOptions> Normalize(MasterOptions options) {
  if (options.name.empty()) options.name = UniqueName();
  if (options.max_peers == 0) options.max_peers = options.min_peers;
  absl::Status check = CheckName("the job id", options.job);
  check.Update(CheckName("the node's name", options.name));
  check.Update(CheckSize(options.min_peers, options.max_peers));
  for (const std::string& name : options.expected) {
    check.Update(CheckName("an expected name", name));
  }
  if (!check.ok()) return check;
  if (options.heartbeat_ttl.count() < 1 || options.heartbeat_ttl > kLongestTtl) {
    return Invalid("a heartbeat TTL of ", options.heartbeat_ttl.count(),
                   "s is not within 1 second to 1 year");
  }
  if (options.retention.count() < 0 || options.retention > kLongestRetention) {
    return Invalid("a retention of ", options.retention.count(), "s is not within 0 to 100 years");
  }
  if (options.last_call.count() < 0) return Invalid("the last call is negative");
  if (options.rejoin_timeout.count() < 0) return Invalid("the rejoin timeout is negative");
  if (options.max_restarts < 0) return Invalid("the number of restarts is negative");
  if (options.restart_window.count() <= 0) return Invalid("the restart window is not positive");
  const int multiple = options.node_multiple;
  if (multiple < 1 || options.max_peers - options.max_peers % multiple < options.min_peers) {
    return Invalid("no size from ", options.min_peers, " to ", options.max_peers,
                   " nodes is a multiple of ", multiple);
  }
  options.topology = absl::StrJoin(absl::StrSplit(options.topology, '/', absl::SkipEmpty()), "/");
  if (options.topology.size() > kMaxNameBytes) return CheckName("the topology", options.topology);

  // The record must outlast a dead coordinator, which is what refreshes it.
  options.retention = std::max(options.retention, 3 * options.heartbeat_ttl);
  if (options.order == RankOrder::kAddress) {
    const std::optional<std::string> bytes = AddressBytes(options.address);
    if (!bytes) {
      return Invalid("ordering by address needs this node's IP address, and ",
                     core::Quote(options.address), " is not one");
    }
    options.address = *bytes;
  } else {
    options.address.clear();
  }
  return options;
}

absl::Status CheckSync(const MasterOptions& master, const SyncOptions& sync) {
  if (sync.rank && (*sync.rank < 0 || *sync.rank >= master.max_peers)) {
    return Invalid(Show(master.name), " asks for rank ", *sync.rank,
                   ", which is out of range: the job has ranks 0 to ", master.max_peers - 1);
  }
  absl::Status check = CheckValue(sync.value);
  if (sync.call.retry) check.Update(core::CheckPolicy(*sync.call.retry));
  return check;
}

}  // namespace rendezvous

absl::StatusOr<JobSize> ParseJobSize(std::string_view text) {
  const std::size_t colon = text.find(':');
  const std::string_view last = colon == std::string_view::npos ? text : text.substr(colon + 1);
  JobSize size;
  if (!absl::SimpleAtoi(core::ToAbsl(text.substr(0, colon)), &size.min_peers) ||
      !absl::SimpleAtoi(core::ToAbsl(last), &size.max_peers)) {
    return rendezvous::Invalid(core::Quote(text), " is not a number of nodes such as 4 or 2:8");
  }
  const absl::Status check = rendezvous::CheckSize(size.min_peers, size.max_peers);
  if (!check.ok()) return rendezvous::Invalid(core::Quote(text), ": ", check.message());
  return size;
}

}  // namespace muster
