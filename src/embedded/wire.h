// What muster's client and the embedded master say to each other.
//
// Each call is a POST under kRoutePrefix, whose body is its fields in order: a number as a varint,
// and a string or list as its length and then its parts. JSON would not fit etcd's largest value
// into the largest body. A refusal is an HTTP code and a line of text. A new field is a rare
// one (see codec.h), or needs a new version in the prefix.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "http/message.h"
#include "muster/kv.h"
#include "muster/watch.h"
#include "store/backend.h"

namespace muster::embedded {

// Paddle's keys begin with a job's id, so nothing of theirs falls under it.
inline constexpr std::string_view kReservedPrefix = "/.muster/";
inline constexpr std::string_view kRoutePrefix = "/.muster/v1/";

// A node of a job sends this header, so that another job's host can refuse it with kUnavailable.
inline constexpr char kJobField[] = "muster-job";
// The header's value: the id in hex, cut to fit a head.
std::string JobTag(std::string_view job);

// With this header, kUnavailable refuses only this call, and only for now.
inline constexpr char kRetryField[] = "retry-after";

// Every call begins with this.
struct CallHeader {
  std::uint64_t client = 0;  // Random, for each connection.
  core::Epoch epoch = 0;     // If set, a server in another life refuses the call.
};

// Every answer begins with this.
struct AnswerHeader {
  core::Epoch epoch = 0;
  std::uint64_t receipts = 0;  // How many the server has issued.
};

struct ReadCall {
  using Answer = ListResult;
  static constexpr std::string_view kRoute = "read";
  KeyRange range = KeyRange::Key("");
  Query query{};
  Revision revision = 0;  // 0: the latest.
};

struct CommitCall {
  using Answer = TxnResult;
  static constexpr std::string_view kRoute = "commit";
  Txn txn{};
  // If set, the first attempt to arrive applies and leaves a receipt, and the rest get its answer.
  std::uint64_t write = 0;
  // AnswerHeader::receipts from before the first attempt. If the server has dropped a later one, it
  // cannot tell whether this write applied, and refuses with Aborted.
  std::uint64_t since = 0;
  std::vector<std::uint64_t> finished{};  // Writes of which no attempt can still arrive.
};

struct GrantCall {
  using Answer = Lease;
  static constexpr std::string_view kRoute = "grant";
  Lease lease{};
};

struct RefreshCall {
  using Answer = Lease;
  static constexpr std::string_view kRoute = "refresh";
  LeaseId id{};
};

struct RevokeCall {
  using Answer = core::Nothing;
  static constexpr std::string_view kRoute = "revoke";
  LeaseId id{};
};

struct TimeToLiveCall {
  using Answer = LeaseInfo;
  static constexpr std::string_view kRoute = "ttl";
  LeaseId id{};
  bool keys = false;
};

struct LeasesCall {
  using Answer = std::vector<LeaseId>;
  static constexpr std::string_view kRoute = "leases";
};

struct LeaveCall {
  using Answer = core::Nothing;
  static constexpr std::string_view kRoute = "leave";
};

struct WatchPosition {
  KeyRange range = KeyRange::Key("");
  std::optional<Revision> after{};  // Unset: from now.
  bool previous = false;
};

struct WatchNews {
  bool compacted = false;
  Revision through = 0;
  std::vector<Event> events{};
};

struct PollAnswer {
  Revision revision = 0;
  std::vector<WatchNews> news{};  // One for each watch.
};

// All of a client's watches. It is answered once one of them has news, or after `wait`.
struct PollCall {
  using Answer = PollAnswer;
  static constexpr std::string_view kRoute = "poll";
  std::vector<WatchPosition> watches{};
  Duration wait{};
};

template <class Call>
std::string RouteOf() {
  return std::string(kRoutePrefix).append(Call::kRoute);
}

http::Response ToRefusal(const absl::Status& status);
// A refusal's body as a line that is safe to print.
std::string ReasonOf(std::string_view body);
absl::Status FromRefusal(int code, std::string_view body);

}  // namespace muster::embedded
