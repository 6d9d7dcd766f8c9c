#include "store/connection.h"

#include <unistd.h>

#include <optional>
#include <stop_token>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "muster/counters.h"
#include "store/await.h"

namespace muster::core {
namespace {

constexpr Duration kTidyUpLimit{1'000};
constexpr Duration kThreadRetry{100};

// A wait that ran out while the store was away says nothing about what it was waiting for.
absl::Status TimedOut(const ConnectionState& state, Duration limit) {
  absl::Status timeout = absl::DeadlineExceededError("timed out after " + FormatDuration(limit));
  if (state.phase != ConnectionState::Phase::kDisconnected &&
      state.phase != ConnectionState::Phase::kDegraded) {
    return timeout;
  }
  return MarkUnreachable(WithMessage(timeout, MessageOf(timeout) + ": " + state.detail));
}

struct Interrupt {
  void Fire(const absl::Status& why) {
    if (StatusDone fired = std::exchange(handler, nullptr)) std::move(fired)(why);
  }

  StatusDone handler;
  Pending deadline;
  Pending close;
};

}  // namespace

std::shared_ptr<Connection> Connection::Create(std::shared_ptr<Loop> loop,
                                               std::unique_ptr<Backend> backend) {
  std::shared_ptr<Connection> connection(new Connection(std::move(loop), std::move(backend)),
                                         [](Connection* unused) {
                                           if (!unused->forked()) delete unused;
                                         });
  connection->loop().Run([&] {
    connection->backend().Start(*connection);
    if (connection->loop().status().ok()) return;
    Log(LogLevel::kError, MessageOf(connection->WhyClosed()));
    connection->EndCalls();
  });
  return connection;
}

Connection::Connection(std::shared_ptr<Loop> loop, std::unique_ptr<Backend> backend)
    : pid_(getpid()),
      loop_(std::move(loop)),
      counters_(std::make_unique<Counters>()),
      backend_(std::move(backend)) {}

Connection::~Connection() {
  loop_->Run([this] { EndCalls(); });
  loop_->Run([this] {
    announcement_.Cancel();
    const auto adopted = std::exchange(adopted_, {});
  });
  loop_->Run([this] { backend_.reset(); });
  loop_->Run([this] { thread_retry_.Cancel(); });
}

absl::Status Connection::WhyClosed() const {
  return loop_->status().ok() ? ClosedError() : loop_->status();
}

// Callbacks may block, so they wait for a thread. News of a lost lease must not wait.
void Connection::OnNoThread() {
  loop_->Run([this] {
    thread_retry_ = loop_->Soon([this] {
      notifier_.RunHere();
      if (callbacks_.backlog() == 0) return;
      const absl::Status started = callbacks_.Start();
      if (started.ok()) return;
      retry_log_.Log(loop_->Now(), LogLevel::kError, "callbacks must wait: " + MessageOf(started));
      thread_retry_ = loop_->After(kThreadRetry, [this] { OnNoThread(); });
    });
  });
}

bool Connection::forked() const { return getpid() != pid_; }

void Connection::Close() {
  if (forked()) return;
  loop_->Run([this] { EndCalls(); });
  Await<Nothing>(*this, [this](Done<Nothing> done) {
    auto finish = [done = std::make_shared<Done<Nothing>>(std::move(done))] {
      std::move (*done)(Nothing{});
    };
    Pending tidying = std::exchange(tidied_, true) ? Pending() : backend_->TidyUp(finish);
    Pending limit = loop_->After(tidying ? kTidyUpLimit : Duration::zero(), finish);
    return Pending([tidying = std::move(tidying), limit = std::move(limit)] {});
  }).IgnoreError();
  loop_->Run([this] { backend_->Disconnect(); });
  notifier_.Flush();
  // A stop callback on the notifier may be what a callback is waiting for.
  if (!notifier_.IsCurrent()) callbacks_.Flush();
}

void Connection::EndCalls() {
  if (std::exchange(closed_, true)) return;
  close_listeners_.NotifyOnce();
  StateChanged();
}

ConnectionState Connection::state() const {
  return closed_ ? ConnectionState{.phase = ConnectionState::Phase::kClosed} : backend_->state();
}

Pending Connection::OnClose(Task task) {
  if (closed_) return loop_->Soon(std::move(task));
  return close_listeners_.Add([task = std::move(task)]() mutable { std::move(task)(); });
}

Pending Connection::OnStateChange(absl::AnyInvocable<void(const ConnectionState&)> handler) {
  return state_listeners_.Add(std::move(handler));
}

void Connection::StateChanged() {
  const bool connected = state().phase == ConnectionState::Phase::kConnected;
  if (connected && connected_ == false) ++counters_->reconnections;
  if (connected || connected_) connected_ = connected;
  if (announcement_) return;
  announcement_ = loop_->Soon([this] {
    announcement_.Cancel();
    const ConnectionState now = state();
    if (now.phase == announced_.phase && now.endpoint == announced_.endpoint) return;
    announced_ = now;
    state_listeners_.Notify(now);
  });
}

void Connection::Adopt(absl::FunctionRef<Pending(Task)> start) {
  const std::uint64_t id = adoptions_++;
  Pending pending = start([this, id] { const auto released = adopted_.extract(id); });
  adopted_.emplace(id, std::move(pending));
}

Pending OnInterrupt(Connection& connection, const CallOptions& call, StatusDone handler) {
  Loop& loop = connection.loop();
  auto interrupt = std::make_shared<Interrupt>();
  interrupt->handler = std::move(handler);
  interrupt->close =
      connection.OnClose([&self = *interrupt, &connection] { self.Fire(connection.WhyClosed()); });
  if (call.timeout) {
    interrupt->deadline =
        loop.After(*call.timeout, [&self = *interrupt, &connection, limit = *call.timeout] {
          self.Fire(TimedOut(connection.state(), limit));
        });
  }
  if (!call.stop.stop_possible()) return Pending([interrupt = std::move(interrupt)] {});

  // This runs on whichever thread asks for the stop, so it only posts.
  auto post = [&loop, weak = std::weak_ptr(interrupt)] {
    loop.Post([weak] {
      if (const auto self = weak.lock()) self->Fire(StoppedError());
    });
  };
  auto on_stop = std::make_unique<std::stop_callback<decltype(post)>>(call.stop, post);
  return Pending([interrupt = std::move(interrupt), on_stop = std::move(on_stop)] {});
}

}  // namespace muster::core
