#include "etcd/channel.h"

#include <grpc/support/time.h>
#include <grpcpp/alarm.h>
#include <grpcpp/grpcpp.h>
#include <unistd.h>

#include <deque>
#include <mutex>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/base/dynamic_annotations.h"
#include "core/status.h"
#include "core/worker.h"
#include "muster_services.grpc.pb.h"

namespace muster::etcd {
namespace {

namespace stubs = etcdserverpb::muster_stubs;

gpr_timespec Never() { return gpr_inf_future(GPR_CLOCK_MONOTONIC); }

gpr_timespec In(std::chrono::nanoseconds wait) {
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_nanos(wait.count(), GPR_TIMESPAN));
}

absl::Status ToStatus(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

void Attach(const Metadata& metadata, grpc::ClientContext& context) {
  if (metadata.require_leader) context.AddMetadata("hasleader", "true");
  if (!metadata.token.empty()) context.AddMetadata("token", metadata.token);
}

}  // namespace

class Queue final : public core::Loop::Poller {
 public:
  using Completion = absl::AnyInvocable<void(bool ok)>;

  // By now all operations are cancelled, but gRPC has yet to hand them back.
  ~Queue() override {
    while (outstanding_ > 0 || waking_) {
      Wait(core::TimePoint::max());
      Dispatch();
    }
    queue_.Shutdown();
    for (Event event; queue_.Next(&event.tag, &event.ok);) {
    }
  }

  grpc::CompletionQueue* get() { return &queue_; }

  // The tag for one operation.
  void* Tag(Completion completion) {
    ++outstanding_;
    return new Completion(std::move(completion));
  }

  // Counts something whose messages are urgent, for as long as the result is kept.
  core::Pending Expect() {
    ++expected_;
    return core::Pending([this] { --expected_; });
  }

  bool Quiet() const override { return expected_ == 0; }

  void Wait(core::TimePoint until) override {
    gpr_timespec deadline =
        until == core::TimePoint::max() ? Never() : In(until - std::chrono::steady_clock::now());
    // gRPC's templates finish here what another thread began. The queue orders the two, but
    // ThreadSanitizer cannot see that in a gRPC that was built without it.
    ABSL_ANNOTATE_IGNORE_READS_AND_WRITES_BEGIN();
    Event event;
    while (events_.size() < burst_ &&
           queue_.AsyncNext(&event.tag, &event.ok, deadline) == grpc::CompletionQueue::GOT_EVENT) {
      events_.push_back(event);
      deadline = gpr_inf_past(GPR_CLOCK_MONOTONIC);
    }
    ABSL_ANNOTATE_IGNORE_READS_AND_WRITES_END();
  }

  void Dispatch() override {
    // Looking for a further event costs a system call, so it is done only under load.
    burst_ = expected_ >= kBusy ? kLongestBurst : 1;
    for (const Event& event : events_) {
      if (event.tag == &alarm_) {
        const std::lock_guard lock(wake_mutex_);
        waking_ = false;
      } else {
        --outstanding_;
        const std::unique_ptr<Completion> completion(static_cast<Completion*>(event.tag));
        (*completion)(event.ok);
      }
    }
    events_.clear();
  }

  void Wake() override {
    const std::lock_guard lock(wake_mutex_);
    if (std::exchange(waking_, true)) return;
    alarm_.Set(&queue_, gpr_inf_past(GPR_CLOCK_MONOTONIC), &alarm_);
  }

 private:
  struct Event {
    void* tag = nullptr;
    bool ok = false;
  };
  static constexpr int kBusy = 4;
  static constexpr std::size_t kLongestBurst = 128;

  grpc::CompletionQueue queue_;
  int outstanding_ = 0;
  int expected_ = 0;
  std::size_t burst_ = 1;
  std::vector<Event> events_;

  std::mutex wake_mutex_;
  bool waking_ = false;
  grpc::Alarm alarm_;
};

absl::StatusOr<QueueAndLoop> StartLoop() {
  const core::SignalsBlocked blocked;  // For the threads that gRPC starts.
  // gRPC is never shut down: doing so as the last client goes is slow, and races with exit.
  static const pid_t owner = (grpc_init(), getpid());
  if (getpid() != owner) return core::ForkedError();
  auto queue = std::make_unique<Queue>();
  QueueAndLoop started{.queue = queue.get()};
  started.loop = core::Loop::Create(std::move(queue));
  return started;
}

namespace {

template <class Stub, class Request, class Response>
using Prepare = std::unique_ptr<grpc::ClientAsyncResponseReader<Response>> (Stub::*)(
    grpc::ClientContext*, const Request&, grpc::CompletionQueue*);

struct UnaryCall {
  grpc::ClientContext context;
  grpc::Status status;
  std::unique_ptr<Message> response;
  Done<Message*> done;
};

template <class Stub, class Request, class Response>
void Send(Queue& queue, Stub& stub, Prepare<Stub, Request, Response> prepare,
          const Message& request, const std::shared_ptr<UnaryCall>& call) {
  call->response = std::make_unique<Response>();
  // The reader lives in the call's arena, so it need not be kept.
  const auto reader =
      (stub.*prepare)(&call->context, static_cast<const Request&>(request), queue.get());
  reader->StartCall();
  reader->Finish(static_cast<Response*>(call->response.get()), &call->status,
                 queue.Tag([call](bool /*ok*/) {
                   Done<Message*> done = std::exchange(call->done, nullptr);
                   if (!done) return;
                   if (!call->status.ok()) return std::move(done)(ToStatus(call->status));
                   std::move(done)(call->response.get());
                 }));
}

// gRPC allows one read and one write at a time. Each operation keeps the state alive.
template <class Request, class Response>
class TwoWayStream final : public Stream {
 public:
  template <class Open>
  TwoWayStream(Queue& queue, const Metadata& metadata, Handler handler, Open open)
      : state_(std::make_shared<State>(queue, std::move(handler))) {
    // The other stream only ever answers heartbeats.
    if (std::is_same_v<Request, wire::WatchRequest>) expected_ = queue.Expect();
    Attach(metadata, state_->context);
    state_->stream = open(&state_->context);
    state_->stream->StartCall(queue.Tag([state = state_](bool ok) {
      if (ok) Write(state);
      Read(state);
    }));
  }

  ~TwoWayStream() override {
    state_->cancelled = true;
    state_->context.TryCancel();
  }

  void Send(const Message& request) override {
    state_->outbox.push_back(static_cast<const Request&>(request));
    if (state_->writable) Write(state_);
  }

 private:
  struct State {
    State(Queue& queue, Handler handler) : queue(queue), handler(std::move(handler)) {}

    Queue& queue;
    Handler handler;
    grpc::ClientContext context;
    std::unique_ptr<grpc::ClientAsyncReaderWriter<Request, Response>> stream;
    std::deque<Request> outbox;
    Response inbox;
    grpc::Status status;
    bool writable = false;
    bool finishing = false;
    bool cancelled = false;
  };

  static void Write(const std::shared_ptr<State>& state) {
    state->writable = state->outbox.empty();
    if (state->writable || state->cancelled || state->finishing) return;
    state->stream->Write(state->outbox.front(), state->queue.Tag([state](bool ok) {
      state->outbox.pop_front();
      if (ok) Write(state);
    }));
  }

  static void Read(const std::shared_ptr<State>& state) {
    if (state->cancelled) return;
    state->stream->Read(&state->inbox, state->queue.Tag([state](bool ok) {
      if (state->cancelled) return;
      if (!ok) return Finish(state);
      Response response = std::move(state->inbox);
      state->handler(&response);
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

std::shared_ptr<grpc::Channel> Dial(const Endpoint& endpoint, const TlsMaterial& tls) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // Deadlines and sizes are checked above, and nothing is compressed or traced.
  arguments.SetInt(GRPC_ARG_MINIMAL_STACK, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  // Otherwise a new channel inherits an old one's connection, dead or backing off.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500);
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 10'000);  // In fact the time to connect.
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1'000);
  if (!tls.server_name.empty()) arguments.SetSslTargetNameOverride(tls.server_name);
  const core::SignalsBlocked blocked;
  return grpc::CreateCustomChannel(endpoint.Target(),
                                   endpoint.tls ? grpc::SslCredentials({tls.ca, tls.key, tls.cert})
                                                : grpc::InsecureChannelCredentials(),
                                   arguments);
}

}  // namespace

struct Channel::Impl {
  Impl(Queue& queue, std::shared_ptr<grpc::Channel> dialled, absl::AnyInvocable<void()> on_change)
      : queue(queue),
        channel(std::move(dialled)),
        on_change(std::make_shared<absl::AnyInvocable<void()>>(std::move(on_change))) {}
  ~Impl() { *self = nullptr; }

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

Channel::Channel(Queue& queue, const Endpoint& endpoint, const TlsMaterial& tls,
                 absl::AnyInvocable<void()> on_change)
    : impl_(std::make_unique<Impl>(queue, Dial(endpoint, tls), std::move(on_change))) {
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

core::Pending Channel::Call(Method method, const Message& request, const Metadata& metadata,
                            Done<Message*> done) {
  const auto call = std::make_shared<UnaryCall>();
  call->done = std::move(done);
  Attach(metadata, call->context);
  const auto send = [&](auto& stub, auto prepare) {
    Send(impl_->queue, stub, prepare, request, call);
  };
  switch (method) {
    case Method::kRange:
      send(impl_->kv, &stubs::KV::Stub::PrepareAsyncRange);
      break;
    case Method::kPut:
      send(impl_->kv, &stubs::KV::Stub::PrepareAsyncPut);
      break;
    case Method::kDeleteRange:
      send(impl_->kv, &stubs::KV::Stub::PrepareAsyncDeleteRange);
      break;
    case Method::kTxn:
      send(impl_->kv, &stubs::KV::Stub::PrepareAsyncTxn);
      break;
    case Method::kCompact:
      send(impl_->kv, &stubs::KV::Stub::PrepareAsyncCompact);
      break;
    case Method::kLeaseGrant:
      send(impl_->lease, &stubs::Lease::Stub::PrepareAsyncLeaseGrant);
      break;
    case Method::kLeaseRevoke:
      send(impl_->lease, &stubs::Lease::Stub::PrepareAsyncLeaseRevoke);
      break;
    case Method::kLeaseTimeToLive:
      send(impl_->lease, &stubs::Lease::Stub::PrepareAsyncLeaseTimeToLive);
      break;
    case Method::kMemberList:
      send(impl_->cluster, &stubs::Cluster::Stub::PrepareAsyncMemberList);
      break;
    case Method::kStatus:
      send(impl_->maintenance, &stubs::Maintenance::Stub::PrepareAsyncStatus);
      break;
    case Method::kAuthenticate:
      send(impl_->auth, &stubs::Auth::Stub::PrepareAsyncAuthenticate);
      break;
  }
  return core::Pending([call, expected = impl_->queue.Expect()] {
    if (std::exchange(call->done, nullptr)) call->context.TryCancel();
  });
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
  return std::make_unique<TwoWayStream<wire::LeaseKeepAliveRequest, wire::LeaseKeepAliveResponse>>(
      queue, metadata, std::move(handler), [&](grpc::ClientContext* context) {
        return impl_->lease.PrepareAsyncLeaseKeepAlive(context, queue.get());
      });
}

}  // namespace muster::etcd
