#include "etcd/classify.h"

#include <array>

#include "absl/strings/match.h"
#include "base/status.h"

namespace muster::etcd {
namespace {

using Code = absl::StatusCode;
using Retry = core::Failure::Retry;

struct Known {
  const char* text;
  Fault fault;
  // etcd's grpc-proxy passes refusals on without their codes, and etcd shares some among many.
  Code code;
};

constexpr auto kKnown = std::to_array<Known>({
    {"etcdserver: no leader", Fault::kNoLeader, Code::kUnavailable},
    {"etcdserver: rpc not supported for learner", Fault::kNoLeader, Code::kUnavailable},
    {"etcdserver: not capable", Fault::kStarting, Code::kUnavailable},
    {"etcdserver: unhealthy cluster", Fault::kStarting, Code::kUnavailable},
    {"etcdserver: too many requests", Fault::kBusy, Code::kUnavailable},
    {"invalid auth token", Fault::kStaleToken, Code::kUnauthenticated},
    {"revision of auth store is old", Fault::kStaleToken, Code::kUnauthenticated},
    {"revision in header is old", Fault::kStaleToken, Code::kUnauthenticated},
    {"user name is empty", Fault::kStaleToken, Code::kUnauthenticated},
    {"authentication is not enabled", Fault::kLoginOff, Code::kUnauthenticated},
    {"authentication failed", Fault::kBadLogin, Code::kUnauthenticated},
    {"etcdserver: permission denied", Fault::kDenied, Code::kPermissionDenied},
    {"auth: permission denied", Fault::kDenied, Code::kPermissionDenied},
    {"database space exceeded", Fault::kNoSpace, Code::kResourceExhausted},
    {"etcdserver: request is too large", Fault::kTooBig, Code::kInvalidArgument},
    {"grpc: received message larger than max", Fault::kTooBig, Code::kInvalidArgument},
    {"trying to send message larger than max", Fault::kTooBig, Code::kInvalidArgument},
    {"Sent message larger than max", Fault::kTooBig, Code::kInvalidArgument},
    {"etcdserver: too many operations", Fault::kTooBig, Code::kInvalidArgument},
    {"Received message larger than max", Fault::kReplyTooBig, Code::kResourceExhausted},
    {"etcdserver: key not found", Fault::kKeyNotFound, Code::kInvalidArgument},
    {"lease not found", Fault::kLeaseNotFound, Code::kNotFound},
    {"required revision has been compacted", Fault::kCompacted, Code::kOutOfRange},
    {"etcdserver: key is not provided", Fault::kRejected, Code::kInvalidArgument},
    {"etcdserver: duplicate key", Fault::kRejected, Code::kInvalidArgument},
    {"error unmarshalling request", Fault::kRejected, Code::kInvalidArgument},
    {"required revision is a future revision", Fault::kRejected, Code::kOutOfRange},
    {"etcdserver: too large lease TTL", Fault::kRejected, Code::kOutOfRange},
    {"etcdserver: corrupt cluster", Fault::kRejected, Code::kDataLoss},
    {"already exist", Fault::kRejected, Code::kAlreadyExists},  // A lease, member, user or role.
    {"name not found", Fault::kRejected, Code::kNotFound},
    {"is not granted to the", Fault::kRejected, Code::kNotFound},
    {"member not found", Fault::kRejected, Code::kNotFound},
    {"not enough started members", Fault::kRejected, Code::kFailedPrecondition},
    {"too many learner members", Fault::kRejected, Code::kFailedPrecondition},
    {"can only promote a learner", Fault::kRejected, Code::kFailedPrecondition},
    {"bad leader transferee", Fault::kRejected, Code::kFailedPrecondition},
    {"root user does not", Fault::kRejected, Code::kFailedPrecondition},
    {"role name is empty", Fault::kRejected, Code::kInvalidArgument},
    {"invalid auth management", Fault::kRejected, Code::kInvalidArgument},
});

Known Recognise(const absl::Status& status) {
  for (const Known& known : kKnown) {
    if (absl::StrContains(status.message(), known.text)) return known;
  }
  switch (status.code()) {
    case Code::kPermissionDenied:
      return {"", Fault::kDenied, status.code()};
    case Code::kInvalidArgument:
    case Code::kNotFound:
    case Code::kAlreadyExists:
    case Code::kFailedPrecondition:
    case Code::kOutOfRange:
    case Code::kUnimplemented:
    case Code::kDataLoss:
    case Code::kUnauthenticated:
      return {"", Fault::kRejected, status.code()};
    default:
      return {"", Fault::kUnknown, Code::kUnavailable};
  }
}

const char* Advice(Fault fault) {
  if (fault == Fault::kTooBig) return " (by default etcd takes 1.5 MiB and 128 steps in a request)";
  if (fault == Fault::kReplyTooBig) return " (see grpc.max_receive_message_length)";
  if (fault != Fault::kNoSpace) return "";
  return " (etcd is full and has raised its NOSPACE alarm; free space with `etcdctl compact` and "
         "`etcdctl defrag`, or raise --quota-backend-bytes, then run `etcdctl alarm disarm`)";
}

}  // namespace

Fault Classify(const absl::Status& status) { return Recognise(status).fault; }

core::Failure ToFailure(const absl::Status& status) {
  const std::string message = core::MessageOf(status);
  const auto [text, fault, code] = Recognise(status);
  if (fault == Fault::kLeaseNotFound) return {core::LeaseLostError(message)};
  if (fault == Fault::kCompacted) return {core::CompactedError(message)};
  if (code == Code::kUnimplemented) {
    return {absl::FailedPreconditionError("the server is not etcd v3: " + message)};
  }
  return {.status = {code, message + Advice(fault)},
          .retry = code == Code::kUnavailable ? Retry::kAfterPause : Retry::kNever,
          .maybe_applied =
              fault == Fault::kUnknown || fault == Fault::kNoSpace || fault == Fault::kReplyTooBig,
          .busy = fault == Fault::kBusy};
}

}  // namespace muster::etcd
