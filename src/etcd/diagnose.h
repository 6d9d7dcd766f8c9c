// Why a connection failed. gRPC says much the same for a wrong CA, plain text sent to a TLS port
// and a server that is going down, so this looks for itself.
#pragma once

#include "absl/status/status.h"
#include "etcd/members.h"
#include "io/loop.h"

namespace muster::etcd {

// `failure` is gRPC's error for a call on the failed channel. The answer is Unavailable if trying
// again may help, and otherwise says which setting is wrong. It takes two seconds at most.
core::Pending Diagnose(core::Loop& loop, const Member& member, const absl::Status& failure,
                       StatusDone done);

}  // namespace muster::etcd
