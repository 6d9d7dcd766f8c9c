// What etcd's errors mean. They are told apart by message first, because unrelated ones share a
// code and some have changed theirs between versions.
#pragma once

#include "absl/status/status.h"
#include "store/backend.h"

namespace muster::etcd {

enum class Fault {
  kUnknown,      // The network, a timeout or anything unfamiliar: it may have applied.
  kNoLeader,     // This member cannot serve; another may.
  kStarting,     // This member does not know the cluster's version, or reach its peers, yet.
  kBusy,         // It is behind with its writes, and takes no more for now.
  kStaleToken,   // A login, or a new one, is needed.
  kLoginOff,     // The cluster has no authentication.
  kBadLogin,     // Wrong user name or password.
  kDenied,       // The user lacks a permission.
  kNoSpace,      // The quota is exceeded. A write may have applied all the same.
  kTooBig,       // Too many bytes or steps.
  kReplyTooBig,  // For a limit that the user set. A write has applied.
  kKeyNotFound,  // A put that keeps the value found none.
  kLeaseNotFound,
  kCompacted,
  kRejected,  // Any other permanent refusal.
};

// Works on gRPC's status, and on the status of a Failure made from it.
Fault Classify(const absl::Status& status);

core::Failure ToFailure(const absl::Status& status);

}  // namespace muster::etcd
