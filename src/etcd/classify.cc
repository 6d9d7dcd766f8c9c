#include "etcd/classify.h"

#include <array>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace muster::etcd {
namespace {

using Retry = core::Failure::Retry;

constexpr auto kKnown = std::to_array<std::pair<const char*, Fault>>({
    {"etcdserver: no leader", Fault::kNoLeader},
    {"etcdserver: not capable", Fault::kStarting},
    {"etcdserver: unhealthy cluster", Fault::kStarting},
    {"etcdserver: rpc not supported for learner", Fault::kNoLeader},
    {"etcdserver: too many requests", Fault::kBusy},
    {"invalid auth token", Fault::kStaleToken},
    {"revision of auth store is old", Fault::kStaleToken},
    {"revision in header is old", Fault::kStaleToken},
    {"user name is empty", Fault::kStaleToken},
    {"authentication is not enabled", Fault::kLoginOff},
    {"authentication failed", Fault::kBadLogin},
    {"etcdserver: permission denied", Fault::kDenied},
    {"auth: permission denied", Fault::kDenied},
    {"database space exceeded", Fault::kNoSpace},
    {"etcdserver: request is too large", Fault::kTooBig},
    {"grpc: received message larger than max", Fault::kTooBig},
    {"trying to send message larger than max", Fault::kTooBig},
    {"Sent message larger than max", Fault::kTooBig},
    {"Received message larger than max", Fault::kReplyTooBig},
    {"etcdserver: too many operations", Fault::kTooBig},
    {"etcdserver: key not found", Fault::kKeyNotFound},
    {"lease not found", Fault::kLeaseNotFound},
    {"lease already exists", Fault::kLeaseExists},
    {"required revision has been compacted", Fault::kCompacted},
});

// etcd's grpc-proxy passes refusals on without their codes, and etcd gives most of those about
// members, users and roles the same one.
constexpr auto kRefusals = std::to_array<std::pair<const char*, absl::StatusCode>>({
    {"etcdserver: key is not provided", absl::StatusCode::kInvalidArgument},
    {"etcdserver: duplicate key", absl::StatusCode::kInvalidArgument},
    {"required revision is a future revision", absl::StatusCode::kOutOfRange},
    {"etcdserver: too large lease TTL", absl::StatusCode::kOutOfRange},
    {"etcdserver: corrupt cluster", absl::StatusCode::kDataLoss},
    {"name already exists", absl::StatusCode::kAlreadyExists},
    {"Peer URLs already exists", absl::StatusCode::kAlreadyExists},
    {"name not found", absl::StatusCode::kNotFound},
    {"is not granted to the", absl::StatusCode::kNotFound},
    {"error unmarshalling request", absl::StatusCode::kInvalidArgument},
});

absl::StatusCode CodeOf(const absl::Status& status) {
  for (const auto& [text, code] : kRefusals) {
    if (absl::StrContains(status.message(), text)) return code;
  }
  return status.code();
}

}  // namespace

Fault Classify(const absl::Status& status) {
  for (const auto& [text, fault] : kKnown) {
    if (absl::StrContains(status.message(), text)) return fault;
  }
  switch (CodeOf(status)) {
    case absl::StatusCode::kPermissionDenied:
      return Fault::kDenied;
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kAlreadyExists:
    case absl::StatusCode::kFailedPrecondition:
    case absl::StatusCode::kOutOfRange:
    case absl::StatusCode::kUnimplemented:
    case absl::StatusCode::kDataLoss:
    case absl::StatusCode::kUnauthenticated:
      return Fault::kRejected;
    default:
      return Fault::kUnknown;
  }
}

core::Failure ToFailure(const absl::Status& status) {
  const std::string message = core::MessageOf(status);
  switch (Classify(status)) {
    case Fault::kUnknown:
      return {absl::UnavailableError(message), Retry::kAfterPause, /*maybe_applied=*/true};
    case Fault::kNoLeader:
    case Fault::kStarting:
      return {absl::UnavailableError(message), Retry::kAfterPause};
    case Fault::kBusy:
      return {.status = absl::UnavailableError(message), .retry = Retry::kAfterPause, .busy = true};
    case Fault::kStaleToken:
    case Fault::kLoginOff:
    case Fault::kBadLogin:
      return {absl::UnauthenticatedError(message)};
    case Fault::kDenied:
      return {absl::PermissionDeniedError(message)};
    case Fault::kNoSpace:
      return {
          absl::ResourceExhaustedError(
              message + " (etcd is full and has raised its NOSPACE alarm; free space with "
                        "`etcdctl compact` and `etcdctl defrag`, or raise --quota-backend-bytes, "
                        "then run `etcdctl alarm disarm`)"),
          Retry::kNever, /*maybe_applied=*/true};
    case Fault::kTooBig:
      return {absl::InvalidArgumentError(
          message + " (by default etcd takes 1.5 MiB and 128 steps in a request)")};
    case Fault::kReplyTooBig:
      return {absl::ResourceExhaustedError(message + " (see grpc.max_receive_message_length)"),
              Retry::kNever, /*maybe_applied=*/true};
    case Fault::kLeaseNotFound:
      return {core::LeaseLostError(message)};
    case Fault::kLeaseExists:
      return {absl::AlreadyExistsError(message)};
    case Fault::kCompacted:
      return {core::CompactedError(message)};
    case Fault::kKeyNotFound:
    case Fault::kRejected:
      break;
  }
  if (absl::IsUnimplemented(status)) {
    return {absl::FailedPreconditionError("the server is not etcd v3: " + message)};
  }
  return {absl::Status(CodeOf(status), message)};
}

}  // namespace muster::etcd
