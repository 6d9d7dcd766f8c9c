// gRPC, behind an interface that does not mention it. Everything here is used on the loop.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <variant>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "etcd/endpoints.h"
#include "etcd/tls.h"
#include "io/loop.h"

namespace google::protobuf {
class MessageLite;
}  // namespace google::protobuf

namespace muster::etcd {

using Message = google::protobuf::MessageLite;

enum class Method {
  kRange,
  kPut,
  kDeleteRange,
  kTxn,
  kCompact,
  kLeaseGrant,
  kLeaseRevoke,
  kLeaseTimeToLive,
  kLeaseLeases,
  kMemberList,
  kStatus,
  kAuthenticate,
};
// A rare call, which is not worth a generated stub.
struct NamedMethod {
  const char* path = nullptr;
  const Message* response_type = nullptr;
};
using AnyMethod = std::variant<Method, NamedMethod>;
enum class StreamMethod { kWatch, kLeaseKeepAlive, kSnapshot };

using ChannelArguments = std::map<std::string, std::string>;
// Refuses those that would break one of the client's promises.
absl::Status CheckChannelArguments(const ChannelArguments& arguments);

struct Metadata {
  std::string token{};
  bool require_leader = true;  // A member without one refuses at once instead of staying silent.
};

// A completion queue, which is where an etcd connection's loop sleeps.
class Queue;

struct QueueAndLoop {
  Queue* queue = nullptr;  // The loop owns it.
  std::shared_ptr<core::Loop> loop{};
};

// A new loop or, once there are a few, the least used. Off the loop. Fails in a child of a process
// that had started gRPC, where any call would hang.
absl::StatusOr<QueueAndLoop> StartLoop();

// Destroying it cancels it.
class Stream {
 public:
  // An error is the last call. The handler may destroy the stream.
  using Handler = absl::AnyInvocable<void(absl::StatusOr<Message*>)>;

  virtual ~Stream() = default;
  // Queues a request of the method's type.
  virtual void Send(const Message& request) = 0;
  // While it is paused, no further response is asked for, which holds the server up.
  virtual void SetPaused(bool paused) = 0;
};

// A connection to one address of an endpoint, dialled at once and again whenever it breaks. Calls
// and streams may outlive it. Their errors carry gRPC's code and message.
class Channel {
 public:
  enum class State { kConnecting, kReady, kFailed };

  // `on_change` may destroy the channel.
  Channel(Queue& queue, const Endpoint& endpoint, const std::string& address,
          const TlsMaterial& tls, const ChannelArguments& arguments,
          absl::AnyInvocable<void()> on_change);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  State state() const;

  // `request` and the response, which `done` may move from, are of the method's types.
  core::Pending Call(AnyMethod method, const Message& request, const Metadata& metadata,
                     Done<Message*> done);
  std::unique_ptr<Stream> Open(StreamMethod method, const Metadata& metadata,
                               Stream::Handler handler);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace muster::etcd
