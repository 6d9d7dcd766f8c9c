#include "etcd/channel.h"

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include <deque>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/strings/numbers.h"
#include "base/text.h"
#include "base/worker.h"
#include "etcd/queue.h"
#include "muster_admin.pb.h"
#include "muster_services.grpc.pb.h"

namespace muster::etcd {
namespace {

namespace stubs = etcdserverpb::muster_stubs;

absl::Status ToStatus(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

void Attach(const Metadata& metadata, grpc::ClientContext& context) {
  if (metadata.require_leader) context.AddMetadata("hasleader", "true");
  if (!metadata.token.empty()) context.AddMetadata("token", metadata.token);
}

template <class Stub, class Request, class Response>
using Prepare = std::unique_ptr<grpc::ClientAsyncResponseReader<Response>> (Stub::*)(
    grpc::ClientContext*, const Request&, grpc::CompletionQueue*);

google::protobuf::ArenaOptions LargeBlocks() {
  google::protobuf::ArenaOptions options;
  options.start_block_size = std::size_t{1} << 10;
  options.max_block_size = std::size_t{64} << 10;
  return options;
}

template <class T>
T* MakeIn(google::protobuf::Arena& arena) {
  return static_cast<T*>(T::default_instance().New(&arena));
}

struct UnaryCall {
  grpc::ClientContext context;
  grpc::Status status;
  Message* response = nullptr;
  // One of these holds it. An arena makes a listing cheaper to parse, but a move out of it copies.
  std::optional<google::protobuf::Arena> arena;
  std::unique_ptr<Message> owned_response;
  Done<Message*> done;
};

// The reader lives in the call's arena, so it need not be kept.
template <class Response>
core::Pending Start(Queue& queue, grpc::ClientAsyncResponseReader<Response>& reader,
                    const std::shared_ptr<UnaryCall>& call) {
  reader.StartCall();
  reader.Finish(static_cast<Response*>(call->response), &call->status,
                queue.Tag([call](bool /*ok*/) {
                  Done<Message*> done = std::exchange(call->done, nullptr);
                  if (!done) return;
                  if (!call->status.ok()) return std::move(done)(ToStatus(call->status));
                  std::move(done)(call->response);
                }));
  return core::Pending([call, expected = queue.Expect()] {
    if (std::exchange(call->done, nullptr)) call->context.TryCancel();
  });
}

template <class Stub, class Request, class Response>
core::Pending Send(Queue& queue, Stub& stub, Prepare<Stub, Request, Response> prepare,
                   const Message& request, const std::shared_ptr<UnaryCall>& call) {
  if constexpr (std::is_same_v<Response, wire::RangeResponse>) {
    call->response = MakeIn<Response>(call->arena.emplace(LargeBlocks()));
  } else {
    call->owned_response = std::make_unique<Response>();
    call->response = call->owned_response.get();
  }
  return Start(queue,
               *(stub.*prepare)(&call->context, static_cast<const Request&>(request), queue.get()),
               call);
}

// gRPC allows one read and one write at a time. Each operation keeps the state alive.
template <class Request, class Response>
class TwoWayStream final : public Stream {
 public:
  template <class Open>
  TwoWayStream(Queue& queue, const Metadata& metadata, Handler handler, Open open)
      : state_(std::make_shared<State>(queue, std::move(handler))) {
    // Heartbeats are not urgent.
    if (!std::is_same_v<Request, wire::LeaseKeepAliveRequest>) expected_ = queue.Expect();
    Attach(metadata, state_->context);
    // The headers then go with the first request, and starting completes nothing.
    state_->context.set_initial_metadata_corked(true);
    state_->stream = open(&state_->context);
    state_->stream->StartCall(nullptr);
  }

  ~TwoWayStream() override {
    state_->cancelled = true;
    state_->context.TryCancel();
  }

  void Send(const Message& request) override {
    state_->outbox.push_back(static_cast<const Request&>(request));
    if (state_->writable) Write(state_);
    if (state_->inbox == nullptr) Read(state_);
  }

  void SetPaused(bool paused) override {
    state_->paused = paused;
    if (std::exchange(state_->read_put_off, false)) Read(state_);
  }

 private:
  struct State {
    State(Queue& queue, Handler handler) : queue(queue), handler(std::move(handler)) {}

    Queue& queue;
    Handler handler;
    grpc::ClientContext context;
    std::unique_ptr<grpc::ClientAsyncReaderWriter<Request, Response>> stream;
    std::deque<Request> outbox;
    std::optional<google::protobuf::Arena> arena;
    Response* inbox = nullptr;
    grpc::Status status;
    bool writable = true;
    bool finishing = false;
    bool cancelled = false;
    bool paused = false;
    bool read_put_off = false;
  };

  static void Write(const std::shared_ptr<State>& state) {
    state->writable = state->outbox.empty();
    if (state->writable || state->cancelled || state->finishing) return;
    grpc::WriteOptions options;
    // That method takes one request, and a server may wait to see that no other follows.
    if (std::is_same_v<Request, wire::EmptyRequest>) options.set_last_message();
    state->stream->Write(state->outbox.front(), options, state->queue.Tag([state](bool ok) {
      state->outbox.pop_front();
      if (ok) Write(state);
    }));
  }

  static void Read(const std::shared_ptr<State>& state) {
    state->read_put_off = state->paused;
    if (state->cancelled || state->paused) return;
    state->inbox = MakeIn<Response>(state->arena.emplace(LargeBlocks()));
    state->stream->Read(state->inbox, state->queue.Tag([state](bool ok) {
      if (state->cancelled) return;
      if (!ok) return Finish(state);
      state->handler(state->inbox);
      Read(state);
    }));
  }

  static void Finish(const std::shared_ptr<State>& state) {
    state->finishing = true;
    state->stream->Finish(&state->status, state->queue.Tag([state](bool /*ok*/) {
      if (state->cancelled) return;
      state->handler(state->status.ok() ? absl::UnavailableError("the server ended the stream")
                                        : ToStatus(state->status));
    }));
  }

  std::shared_ptr<State> state_;
  core::Pending expected_;
};

grpc::ChannelArguments WithDefaults(ChannelArguments chosen) {
  chosen.insert({
      {GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, "-1"},
      {GRPC_ARG_ENABLE_RETRIES, "0"},
      // Deadlines and sizes are checked above, and nothing is compressed or traced.
      {GRPC_ARG_MINIMAL_STACK, chosen.empty() ? "1" : "0"},
      {GRPC_ARG_ENABLE_CHANNELZ, "0"},
      // Sizing the window by pings makes every isolated event cost etcd a further round trip.
      // Without them a large reply still moves at 1 MiB a round trip, and small ones at 64 KiB.
      {GRPC_ARG_HTTP2_BDP_PROBE, "0"},
      {GRPC_ARG_ENABLE_HTTP_PROXY, "0"},
      {GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, "1"},
      // Otherwise a new channel inherits an old one's connection, dead or backing off.
      {GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, "1"},
      {GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, "100"},
      {GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, "500"},
      {GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, "10000"},  // In fact the time to connect.
  });
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : chosen) {
    int number = 0;
    absl::SimpleAtoi(value, &number) ? arguments.SetInt(name, number)
                                     : arguments.SetString(name, value);
  }
  return arguments;
}

std::shared_ptr<grpc::Channel> Dial(const Endpoint& endpoint, const std::string& address,
                                    const TlsMaterial& tls, const ChannelArguments& chosen) {
  grpc::ChannelArguments arguments = WithDefaults(chosen);
  if (!tls.server_name.empty()) {
    arguments.SetSslTargetNameOverride(tls.server_name);
  } else if (address != endpoint.host) {
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, endpoint.Name());  // The name to verify.
  }
  Endpoint resolved = endpoint;
  resolved.host = address;
  const core::SignalsBlocked blocked;
  return grpc::CreateCustomChannel(resolved.Target(),
                                   endpoint.tls ? grpc::SslCredentials({tls.ca, tls.key, tls.cert})
                                                : grpc::InsecureChannelCredentials(),
                                   arguments);
}

}  // namespace

absl::Status CheckChannelArguments(const ChannelArguments& arguments) {
  for (const auto& [name, value] : arguments) {
    const auto bad = [quoted = core::Quote(name)](const char* why) {
      return absl::InvalidArgumentError("the channel argument " + quoted + why);
    };
    if (!name.starts_with("grpc.")) return bad(" does not begin with \"grpc.\"");
    if (name == GRPC_ARG_ENABLE_RETRIES && value != "0") {
      return bad(" could apply a write twice; set a RetryPolicy instead");
    }
  }
  return absl::OkStatus();
}

struct Channel::Impl {
  Impl(Queue& queue, std::shared_ptr<grpc::Channel> dialled, absl::AnyInvocable<void()> on_change)
      : queue(queue),
        channel(std::move(dialled)),
        on_change(std::make_shared<absl::AnyInvocable<void()>>(std::move(on_change))) {}
  ~Impl() {
    *self = nullptr;
    queue.Discard(std::move(channel));
  }

  // The wait ends when the channel is destroyed, except on one that failed for good.
  void Follow() {
    const grpc_connectivity_state seen = channel->GetState(/*try_to_connect=*/true);
    const bool failed = seen == GRPC_CHANNEL_TRANSIENT_FAILURE;
    channel->NotifyOnStateChange(seen, failed ? In(std::chrono::seconds(1)) : Never(), queue.get(),
                                 queue.Tag([self = self, on_change = on_change](bool changed) {
                                   if (*self == nullptr) return;
                                   (*self)->Follow();
                                   if (changed) (*on_change)();
                                 }));
  }

  Queue& queue;
  std::shared_ptr<grpc::Channel> channel;
  std::shared_ptr<absl::AnyInvocable<void()>> on_change;
  std::shared_ptr<Impl*> self = std::make_shared<Impl*>(this);
  stubs::KV::Stub kv{channel};
  stubs::Watch::Stub watch{channel};
  stubs::Lease::Stub lease{channel};
  stubs::Cluster::Stub cluster{channel};
  stubs::Maintenance::Stub maintenance{channel};
  stubs::Auth::Stub auth{channel};
};

Channel::Channel(Queue& queue, const Endpoint& endpoint, const std::string& address,
                 const TlsMaterial& tls, const ChannelArguments& arguments,
                 absl::AnyInvocable<void()> on_change)
    : impl_(std::make_unique<Impl>(queue, Dial(endpoint, address, tls, arguments),
                                   std::move(on_change))) {
  impl_->Follow();
}

Channel::~Channel() = default;

Channel::State Channel::state() const {
  switch (impl_->channel->GetState(/*try_to_connect=*/false)) {
    case GRPC_CHANNEL_READY:
      return State::kReady;
    case GRPC_CHANNEL_IDLE:
    case GRPC_CHANNEL_CONNECTING:
      return State::kConnecting;
    default:
      return State::kFailed;
  }
}

core::Pending Channel::Call(AnyMethod method, const Message& request, const Metadata& metadata,
                            Done<Message*> done) {
  const auto call = std::make_shared<UnaryCall>();
  call->done = std::move(done);
  Attach(metadata, call->context);
  if (const auto* named = std::get_if<NamedMethod>(&method)) {
    call->owned_response.reset(named->response_type->New());
    call->response = call->owned_response.get();
    grpc::TemplatedGenericStub<Message, Message> stub(impl_->channel);
    return Start(impl_->queue,
                 *stub.PrepareUnaryCall(&call->context, named->path, request, impl_->queue.get()),
                 call);
  }
  const auto send = [&](auto& stub, auto prepare) {
    return Send(impl_->queue, stub, prepare, request, call);
  };
  switch (*std::get_if<Method>(&method)) {
    case Method::kRange:
      return send(impl_->kv, &stubs::KV::Stub::PrepareAsyncRange);
    case Method::kPut:
      return send(impl_->kv, &stubs::KV::Stub::PrepareAsyncPut);
    case Method::kDeleteRange:
      return send(impl_->kv, &stubs::KV::Stub::PrepareAsyncDeleteRange);
    case Method::kTxn:
      return send(impl_->kv, &stubs::KV::Stub::PrepareAsyncTxn);
    case Method::kCompact:
      return send(impl_->kv, &stubs::KV::Stub::PrepareAsyncCompact);
    case Method::kLeaseGrant:
      return send(impl_->lease, &stubs::Lease::Stub::PrepareAsyncLeaseGrant);
    case Method::kLeaseRevoke:
      return send(impl_->lease, &stubs::Lease::Stub::PrepareAsyncLeaseRevoke);
    case Method::kLeaseTimeToLive:
      return send(impl_->lease, &stubs::Lease::Stub::PrepareAsyncLeaseTimeToLive);
    case Method::kLeaseLeases:
      return send(impl_->lease, &stubs::Lease::Stub::PrepareAsyncLeaseLeases);
    case Method::kMemberList:
      return send(impl_->cluster, &stubs::Cluster::Stub::PrepareAsyncMemberList);
    case Method::kStatus:
      return send(impl_->maintenance, &stubs::Maintenance::Stub::PrepareAsyncStatus);
    case Method::kAuthenticate:
      return send(impl_->auth, &stubs::Auth::Stub::PrepareAsyncAuthenticate);
  }
  return {};
}

std::unique_ptr<Stream> Channel::Open(StreamMethod method, const Metadata& metadata,
                                      Stream::Handler handler) {
  Queue& queue = impl_->queue;
  if (method == StreamMethod::kWatch) {
    return std::make_unique<TwoWayStream<wire::WatchRequest, wire::WatchResponse>>(
        queue, metadata, std::move(handler), [&](grpc::ClientContext* context) {
          return impl_->watch.PrepareAsyncWatch(context, queue.get());
        });
  }
  if (method == StreamMethod::kSnapshot) {
    grpc::TemplatedGenericStub<wire::EmptyRequest, wire::SnapshotResponse> stub(impl_->channel);
    return std::make_unique<TwoWayStream<wire::EmptyRequest, wire::SnapshotResponse>>(
        queue, metadata, std::move(handler), [&](grpc::ClientContext* context) {
          return stub.PrepareCall(context, "/etcdserverpb.Maintenance/Snapshot", queue.get());
        });
  }
  return std::make_unique<TwoWayStream<wire::LeaseKeepAliveRequest, wire::LeaseKeepAliveResponse>>(
      queue, metadata, std::move(handler), [&](grpc::ClientContext* context) {
        return impl_->lease.PrepareAsyncLeaseKeepAlive(context, queue.get());
      });
}

}  // namespace muster::etcd
