// The blocking face of a NodeSession.
#include "muster/master.h"

#include <utility>

#include "rendezvous/async_round.h"
#include "rendezvous/collectives.h"
#include "rendezvous/job_status.h"
#include "rendezvous/node_session.h"
#include "rendezvous/options.h"
#include "rendezvous/round_calls.h"
#include "rendezvous/steps.h"
#include "store/access.h"
#include "store/await.h"
#include "store/subscriber.h"

namespace muster {

using core::Nothing;
using rendezvous::PackedRound;
using rendezvous::RoundPtr;

class Master::Impl {
 public:
  Impl(Store store, const MasterOptions& options) : store(std::move(store)) {
    const core::Client& client = core::Access::ClientOf(this->store);
    loop().Run([&] { node = std::make_unique<rendezvous::NodeSession>(client, options); });
  }

  void Shutdown() { node.reset(); }

  core::Connection& connection() const { return *core::Access::ConnectionOf(store); }
  core::Loop& loop() const { return connection().loop(); }

  // Calls `call(context, args..., done)`, on the loop.
  template <class T, class Call, class... Args>
  core::Pending StartInRound(const Round& round, Done<T> done, Call call, Args&&... args) const {
    const absl::StatusOr<RoundPtr> context = node->ContextOf(round);
    if (!context.ok()) return rendezvous::Answer(loop(), std::move(done), context.status());
    return call(*context, std::forward<Args>(args)..., std::move(done));
  }

  template <class T, class Call, class... Args>
  absl::StatusOr<T> InRound(const Round& round, Call call, Args&&... args) const {
    return core::Await<T>(connection(), [&](Done<T> done) {
      return StartInRound<T>(round, std::move(done), call, std::forward<Args>(args)...);
    });
  }

  // The same by callback.
  template <class T, class Call, class... Args>
  Subscription SubscribeInRound(const Round& round, AsyncRound::Callback<T> callback, Call call,
                                const Args&... args) const {
    using News = absl::StatusOr<T>;
    return core::Subscribe<News>(store, std::move(callback), [&](const core::Emitter<News>& emit) {
      return StartInRound<T>(
          round, [emit](News news) { emit(std::move(news)); }, call, args...);
    });
  }

  const Store store;
  std::unique_ptr<rendezvous::NodeSession> node;
};

absl::StatusOr<Master> Master::Create(const Store& store, MasterOptions options) {
  core::Connection& connection = *core::Access::ConnectionOf(store);
  if (connection.forked()) return core::ForkedError();
  absl::StatusOr<MasterOptions> checked = rendezvous::Normalize(std::move(options));
  if (!checked.ok()) return checked.status();
  return Master(core::MakeOnLoop<Impl>(connection, store, *checked));
}

Master::Master(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
Master::Master(Master&& other) noexcept = default;
Master& Master::operator=(Master&& other) noexcept = default;
Master::~Master() = default;

std::string Master::name() const { return impl_->node->machine().options().name; }

absl::StatusOr<Round> Master::SyncPeers(const SyncOptions& options) {
  SyncOptions on_loop = options;
  Subscription progress;
  if (options.on_progress) {
    progress = core::Subscribe<Progress>(
        impl_->store, [&options](const Progress& news) { options.on_progress(news); },
        [&](const core::Emitter<Progress>& emit) {
          on_loop.on_progress = emit;
          return core::Pending();
        });
  }
  const absl::StatusOr<PackedRound> packed = core::Await<PackedRound>(
      impl_->connection(),
      [&](Done<PackedRound> done) { return impl_->node->Sync(on_loop, std::move(done)); },
      core::Blocking::kRequest);
  if (!packed.ok()) return packed.status();
  absl::StatusOr<Round> round = impl_->node->Unpack(*packed);
  if (!round.ok()) Leave({.timeout = rendezvous::kCleanupTimeout}).IgnoreError();
  return round;
}

absl::StatusOr<std::vector<Peer>> Master::GetPeers(const Round& round,
                                                   const CallOptions& options) const {
  return impl_->InRound<std::vector<Peer>>(round, rendezvous::GetPeers, options);
}

absl::StatusOr<std::vector<Peer>> Master::AlivePeers(const CallOptions& options) const {
  return core::Await<std::vector<Peer>>(impl_->connection(), [&](Done<std::vector<Peer>> done) {
    return rendezvous::ReadAlivePeers(impl_->node->client(), options, std::move(done));
  });
}

absl::StatusOr<Change> Master::WaitForChange(const Round& round, const CallOptions& options) const {
  return impl_->InRound<Change>(round, rendezvous::WaitForChange, options);
}

Subscription Master::SubscribeToChange(
    const Round& round, absl::AnyInvocable<void(absl::StatusOr<Change>)> callback) const {
  return AsyncRound(*this, round).WaitForChange({}, std::move(callback));
}

Session::State Master::lease_state() const {
  Session::State state = Session::State::kLost;
  if (!impl_->connection().forked()) impl_->loop().Run([&] { state = impl_->node->lease_state(); });
  return state;
}

Subscription Master::SubscribeToLeaseState(
    absl::AnyInvocable<void(Session::State)> callback) const {
  return core::Subscribe<Session::State>(
      impl_->store, std::move(callback), [&](core::Emitter<Session::State> emit) {
        emit(impl_->node->lease_state());
        return impl_->node->on_lease_state.Add([emit](Session::State state) { emit(state); });
      });
}

Subscription Master::SubscribeToLeaseDeadline(
    absl::AnyInvocable<void(core::TimePoint)> callback) const {
  return core::Subscribe<core::TimePoint>(impl_->store, std::move(callback),
                                          [&](const core::Emitter<core::TimePoint>& emit) {
                                            emit(impl_->node->machine().session().deadline);
                                            return impl_->node->on_lease_deadline.Add(emit);
                                          });
}

absl::Status Master::RequestRestart(const Round& round, std::string_view reason,
                                    const CallOptions& options) {
  return impl_->InRound<Nothing>(round, rendezvous::RequestRestart, std::string(reason), options)
      .status();
}

absl::Status Master::ReportFailure(const Round& round, WorkerFailure failure,
                                   const CallOptions& options) {
  const auto report = std::bind_front(&rendezvous::NodeSession::ReportFailure, impl_->node.get());
  return impl_->InRound<Nothing>(round, report, std::move(failure), options).status();
}

absl::Status Master::GiveNotice(const Round& round, int signal, const CallOptions& options) {
  const auto give = std::bind_front(&rendezvous::NodeSession::GiveNotice, impl_->node.get());
  return impl_->InRound<Nothing>(round, give, signal, options).status();
}

void Master::SetActivity(const Round& round, std::vector<WorkerActivity> activity) {
  if (impl_->connection().forked()) return;
  impl_->loop().Run([&] { impl_->node->SetActivity(round.generation, std::move(activity)); });
}

Subscription Master::SubscribeToActivity(
    absl::AnyInvocable<void(std::vector<WorkerActivity>)> callback) const {
  using News = std::vector<WorkerActivity>;
  return core::Subscribe<News>(impl_->store, std::move(callback), [&](core::Emitter<News> emit) {
    return impl_->node->on_activity.Add([emit](const News& news) { emit(news); });
  });
}

absl::Status Master::SaveStacks(const Round& round, const std::vector<StackGroup>& stacks,
                                const CallOptions& options) {
  return impl_->InRound<Nothing>(round, rendezvous::SaveStacks, stacks, options).status();
}

absl::Status Master::RecordPause(const Round& round, Duration span, const CallOptions& options) {
  return impl_->InRound<Nothing>(round, rendezvous::RecordPause, span, options).status();
}

absl::Status Master::SetStatus(const Round& round, JobState state, std::string_view message,
                               const CallOptions& options) {
  return impl_->InRound<Nothing>(round, rendezvous::SetStatus, state, std::string(message), options)
      .status();
}

absl::StatusOr<JobStatus> Master::GetStatus(const CallOptions& options) const {
  return core::Await<JobStatus>(impl_->connection(), [&](Done<JobStatus> done) {
    const rendezvous::NodeMachine& node = impl_->node->machine();
    return rendezvous::ReadStatus(impl_->node->client(), node.options().job, node.run(), options,
                                  std::move(done));
  });
}

absl::StatusOr<Change> Master::Finish(const Round& round, const CallOptions& options) {
  return impl_->InRound<Change>(
      round, std::bind_front(&rendezvous::NodeSession::Finish, impl_->node.get()), options);
}

absl::Status Master::Barrier(const Round& round, std::string_view name,
                             const CallOptions& options) {
  return AllGather(round, name, "", options).status();
}

absl::StatusOr<std::vector<std::string>> Master::AllGather(const Round& round,
                                                           std::string_view name,
                                                           std::string_view value,
                                                           const CallOptions& options) {
  int size = 0;
  const auto gather = [&](const RoundPtr& context, Done<KeyValue> done) {
    size = context->size;
    return rendezvous::AllGather(context, name, value, options, std::move(done));
  };
  const absl::StatusOr<KeyValue> output = impl_->InRound<KeyValue>(round, gather);
  if (!output.ok()) return output.status();
  return rendezvous::UnpackGather(impl_->node->client().view(), name, size, *output);
}

absl::Status Master::Set(const Round& round, std::string_view key, std::string_view value,
                         const CallOptions& options) {
  return impl_->InRound<Nothing>(round, rendezvous::SetKey, key, value, options).status();
}

absl::StatusOr<std::optional<std::string>> Master::Get(const Round& round, std::string_view key,
                                                       const CallOptions& options) const {
  return impl_->InRound<std::optional<std::string>>(round, rendezvous::GetKey, key, options);
}

absl::StatusOr<std::string> Master::WaitFor(const Round& round, std::string_view key,
                                            const CallOptions& options) const {
  return impl_->InRound<std::string>(round, rendezvous::WaitForKey, key, options);
}

absl::Status Master::Leave(const CallOptions& options) {
  const auto start = [&](Done<Nothing> done) {
    return impl_->node->Leave(options, std::move(done));
  };
  return core::Await<Nothing>(impl_->connection(), start).status();
}

Subscription AsyncRound::WaitForChange(const CallOptions& options, Callback<Change> done) const {
  return master_.impl_->SubscribeInRound<Change>(round_, std::move(done), rendezvous::WaitForChange,
                                                 options);
}

Subscription AsyncRound::Set(std::string_view key, std::string_view value,
                             const CallOptions& options, Callback<Nothing> done) const {
  return master_.impl_->SubscribeInRound<Nothing>(round_, std::move(done), rendezvous::SetKey, key,
                                                  value, options);
}

Subscription AsyncRound::Get(std::string_view key, const CallOptions& options,
                             Callback<std::optional<std::string>> done) const {
  return master_.impl_->SubscribeInRound<std::optional<std::string>>(
      round_, std::move(done), rendezvous::GetKey, key, options);
}

Subscription AsyncRound::WaitFor(std::string_view key, const CallOptions& options,
                                 Callback<std::string> done) const {
  return master_.impl_->SubscribeInRound<std::string>(round_, std::move(done),
                                                      rendezvous::WaitForKey, key, options);
}

Subscription AsyncRound::AllGather(std::string_view name, std::string_view value,
                                   const CallOptions& options, Callback<Passed> done) const {
  auto unpack = [view = master_.impl_->node->client().view(), name = std::string(name),
                 size = round_.size,
                 done = std::move(done)](const absl::StatusOr<KeyValue>& output) mutable {
    if (!output.ok()) return done(output.status());
    done(Passed{rendezvous::UnpackGather(view, name, size, *output)});
  };
  return master_.impl_->SubscribeInRound<KeyValue>(round_, std::move(unpack), rendezvous::AllGather,
                                                   name, value, options);
}

}  // namespace muster
