#include "http/listener.h"

#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "http/address.h"
#include "http/stream.h"

namespace muster::http {
namespace {

// Closing with input unread resets the connection, and the client may never see the refusal.
constexpr Duration kLinger{2'000};
constexpr Duration kPauseWhenFull{100};
constexpr int kAcceptsPerTurn = 256;
// A body up to this size needs no share of the budget.
constexpr std::size_t kSmallBytes = kMaxHeadBytes;
// Less than a client's patience with one attempt, so that it hears why it has to try again.
constexpr Duration kLongestTurn{2'000};
// A connection that moves less than this in that time loses its share, if others need one.
constexpr std::size_t kStalledBytes = std::size_t{64} << 10;

bool Says(const Head& head, std::string_view field, const char* value) {
  return absl::EqualsIgnoreCase(core::ToAbsl(head.Field(field)), value);
}

// A proxy sends "http://host/path" for "/path".
void DropAuthority(std::string& target) {
  constexpr absl::string_view kScheme = "http://";
  if (!absl::StartsWithIgnoreCase(target, kScheme)) return;
  target.erase(0, target.find_first_of("/?", kScheme.size()));
  if (!target.starts_with('/')) target.insert(0, 1, '/');
}

std::optional<Response> CheckFraming(const Head& head) {
  if (!head.third.starts_with("HTTP/")) return Refusal(kBadRequest, "the first line is not HTTP");
  if (head.third != "HTTP/1.1" && head.third != "HTTP/1.0") {
    return Refusal(kVersionNotSupported,
                   "this is a muster master, which speaks HTTP/1.1: name it with http://");
  }
  if (!head.second.starts_with('/')) return Refusal(kBadRequest, "the target must begin with /");
  if (!head.Field("transfer-encoding").empty()) {
    return Refusal(kLengthRequired, "send the body with Content-Length, not in chunks");
  }
  if (head.body_bytes > kMaxBodyBytes) {
    return Refusal(kContentTooLarge, absl::StrCat("the body is too large: the limit is ",
                                                  kMaxBodyBytes, " bytes (2 MiB)"));
  }
  return std::nullopt;
}

}  // namespace

std::size_t MaxConnections() {
  rlimit files{.rlim_cur = 1'024, .rlim_max = 1'024};
  getrlimit(RLIMIT_NOFILE, &files);
  return files.rlim_cur - std::min<rlim_t>(files.rlim_cur / 4, 256);
}

// One connection, with one request at a time.
class Listener::Connection : public std::enable_shared_from_this<Connection> {
 public:
  using Place = std::list<std::shared_ptr<Connection>>::iterator;

  Connection(Listener& listener, core::Fd socket, bool loopback, Place place)
      : listener_(listener),
        place_(place),
        loopback_(loopback),
        stream_(listener.reactor_, std::move(socket), [this] { Advance(); }) {
    Enter(Phase::kIdle);
  }

  // Not waiting for the server. A new connection is given time to send its request.
  bool Expendable() const {
    return phase_ != Phase::kHandling &&
           (served_ || core::Later(entered_, kPauseWhenFull) <= loop().Now());
  }

  // It may destroy this.
  void Interrupt(const Response& refusal) {
    if (phase_ != Phase::kHandling) return;
    Refuse(refusal);
    Advance();
  }

 private:
  enum class Phase { kIdle, kHead, kQueued, kBody, kHandling, kReplying, kLingering, kClosed };

  core::Loop& loop() const { return listener_.reactor_.loop(); }

  void Enter(Phase phase) {
    phase_ = phase;
    entered_ = loop().Now();
    if (phase != Phase::kHandling) {
      share_.Cancel();
      pace_.Cancel();
    }
    const std::size_t body = phase == Phase::kBody ? request_.head.body_bytes : 0;
    stream_.LimitInput(std::max(body, kMaxHeadBytes));
    // One deadline covers the whole request.
    if (phase == Phase::kQueued || phase == Phase::kBody) return;
    if (phase == Phase::kHandling || phase == Phase::kClosed) return deadline_.Cancel();
    deadline_ = loop().After(phase == Phase::kLingering ? kLinger : listener_.options_.timeout,
                             [this] { Expire(); });
  }

  void Expire() {
    // On a kept connection, a refusal could be taken for the answer to the next request.
    if (phase_ > Phase::kBody || (phase_ == Phase::kIdle && (served_ || HandOver()))) {
      Enter(Phase::kClosed);
    } else {
      Refuse(Refusal(kRequestTimeout, "no whole request came within " +
                                          core::FormatDuration(listener_.options_.timeout)));
    }
    Advance();
  }

  bool HandOver() {
    OtherProtocol* other = listener_.options_.other;
    if (served_ || other == nullptr || !other->Claims(stream_.input())) return false;
    std::string start = stream_.input();
    other->Adopt(stream_.Release(), std::move(start));
    return true;
  }

  // Calls `next` once `budget` has room, or tells the client to try again.
  void TakeTurn(Budget& budget, void (Connection::*next)()) {
    if (!budget.busy()) return (this->*next)();
    work_ = budget.Wait([this, next] {
      pace_.Cancel();
      (this->*next)();
      Advance();
    });
    pace_ = loop().After(kLongestTurn, [this, &budget] {
      budget.Want();
      Refuse(Busy());
      Advance();
    });
  }

  void Hold(Budget& budget, std::size_t bytes) {
    share_ = budget.Hold(bytes);
    WatchPace(budget);
  }

  void WatchPace(Budget& budget) {
    pace_ =
        loop().After(kLongestTurn, [this, &budget, moved = stream_.moved(), then = loop().Now()] {
          const bool stalled = stream_.moved() - moved < kStalledBytes;
          if (!stalled || !budget.WantedSince(then)) return WatchPace(budget);
          phase_ == Phase::kBody ? Refuse(Busy()) : Enter(Phase::kClosed);
          Advance();
        });
  }

  // It may destroy this.
  void Advance() {
    if (std::exchange(advancing_, true)) return;
    while (Step()) {
    }
    advancing_ = false;
    if (phase_ == Phase::kClosed) listener_.connections_.erase(place_);
  }

  // Whether the phase changed.
  bool Step() {
    const Phase before = phase_;
    switch (phase_) {
      case Phase::kIdle:
        if (!stream_.input().empty()) Enter(HandOver() ? Phase::kClosed : Phase::kHead);
        break;
      case Phase::kHead:
        ReadHead();
        break;
      case Phase::kBody:
        ReadBody();
        break;
      case Phase::kReplying:
        if (!stream_.flushed()) return false;
        if (last_) stream_.EndOutput();
        Enter(last_ ? Phase::kLingering : Phase::kIdle);
        break;
      case Phase::kLingering:
        stream_.Take(stream_.input().size());
        break;
      case Phase::kQueued:
      case Phase::kHandling:
        break;
      case Phase::kClosed:
        return false;
    }
    if (phase_ == before && stream_.ended()) {
      if (phase_ == Phase::kHead || phase_ == Phase::kBody) {
        Refuse(Refusal(kBadRequest, "the request was cut short"));
      } else {
        Enter(Phase::kClosed);
      }
    }
    return phase_ != before;
  }

  void ReadHead() {
    const std::optional<std::size_t> size = HeadSize(stream_.input());
    if (!size) {
      if (stream_.input().starts_with("\x16\x03")) {
        Refuse(Refusal(kBadRequest, "this is a muster master, which has no TLS"));
      } else if (stream_.input().size() >= kMaxHeadBytes) {
        Refuse(Refusal(kHeadTooLarge, absl::StrCat("the target and headers are too large: ",
                                                   "the limit is ", kMaxHeadBytes, " bytes")));
      }
      return;
    }
    absl::StatusOr<Head> head = ParseHead(stream_.Take(*size));
    if (!head.ok()) return Refuse(Refusal(kBadRequest, core::MessageOf(head.status())));
    DropAuthority(head->second);
    request_ = {
        .head = *std::move(head), .connection = weak_from_this(), .from_loopback = loopback_};
    with_body_ = request_.method() != "HEAD";
    last_ = request_.head.third != "HTTP/1.1" || Says(request_.head, "connection", "close");
    std::optional<Response> refusal = CheckFraming(request_.head);
    if (!refusal && listener_.options_.screen) refusal = listener_.options_.screen(request_);
    if (!refusal) refusal = listener_.last_word_;
    if (refusal) return Refuse(*refusal);
    if (request_.head.body_bytes <= kSmallBytes) return StartBody();
    Enter(Phase::kQueued);
    TakeTurn(listener_.uploads_, &Connection::StartBody);
  }

  void StartBody() {
    if (Says(request_.head, "expect", "100-continue") && request_.head.third == "HTTP/1.1") {
      stream_.Write("HTTP/1.1 100 Continue\r\n\r\n");
    }
    Enter(Phase::kBody);
    if (request_.head.body_bytes > kSmallBytes) Hold(listener_.uploads_, request_.head.body_bytes);
  }

  void ReadBody() {
    if (stream_.input().size() < request_.head.body_bytes) return;
    request_.body = stream_.Take(request_.head.body_bytes);
    served_ = true;
    pace_.Cancel();
    Enter(Phase::kHandling);
    load_ = listener_.router_.LoadOf(request_);
    load_ == Load::kUrgent ? Handle() : TakeTurn(listener_.replies_, &Connection::Handle);
  }

  void Handle() {
    share_.Cancel();
    // The reply may come at once, and this must outlast the router's call.
    const bool nested = std::exchange(advancing_, true);
    work_ = listener_.router_.Handle(std::exchange(request_, {}), [this](Response response) {
      // One change can end many waits at once, long after each was let in.
      const bool drop =
          load_ == Load::kRead && response.body.size() > kSmallBytes && listener_.replies_.spent();
      if (drop) listener_.replies_.Want();
      Reply(drop ? Busy() : std::move(response));
      Advance();
    });
    advancing_ = nested;
  }

  void Refuse(const Response& refusal) {
    last_ = true;
    std::exchange(request_, {});  // Assigning would keep the memory of the body.
    stream_.Take(stream_.input().size());
    Reply(refusal);
  }

  void Reply(Response response) {
    work_.Cancel();
    const std::size_t bytes = response.body.size();
    response.fields += listener_.options_.fields;
    stream_.Queue(FormatHead(response, last_));
    stream_.Write(std::exchange(with_body_, true) ? std::move(response.body) : "");
    listener_.connections_.splice(listener_.connections_.end(), listener_.connections_, place_);
    Enter(Phase::kReplying);
    if (!stream_.flushed()) Hold(listener_.replies_, bytes);
  }

  Listener& listener_;
  Place place_;
  bool loopback_;
  Stream stream_;
  Phase phase_ = Phase::kIdle;
  core::TimePoint entered_;
  Request request_;
  Load load_ = Load::kUrgent;
  bool with_body_ = true;
  bool last_ = false;
  bool served_ = false;
  bool advancing_ = false;
  core::Pending deadline_;
  core::Pending share_;  // Of a budget.
  core::Pending pace_;   // Ends a wait for a share, or the use of one.
  core::Pending work_;
};

Listener::Listener(Reactor& reactor, core::Fd socket, const Router& router, ListenerOptions options)
    : reactor_(reactor),
      socket_(std::move(socket)),
      router_(router),
      options_(std::move(options)),
      max_connections_(MaxConnections()),
      uploads_(reactor.loop(), options_.max_bytes_in_flight / 2),
      replies_(reactor.loop(), options_.max_bytes_in_flight / 2) {
  Listen();
}

Listener::~Listener() = default;

void Listener::RefuseAll(const Response& refusal) {
  last_word_ = refusal;
  for (const auto& caller : std::list(connections_)) caller->Interrupt(refusal);
}

bool Listener::Full() const {
  return connections_.size() + (options_.other ? options_.other->connections() : 0) >=
         max_connections_;
}

void Listener::Listen() {
  accepting_ = reactor_.While(socket_.get(), Reactor::Readiness::kReadable, [this] { Accept(); });
}

void Listener::Accept() {
  // Only for the first is it known that somebody is waiting.
  if (Full()) return MakeRoom();
  for (int i = 0; i < kAcceptsPerTurn && !Full(); ++i) {
    Address peer;
    core::Fd accepted(accept4(socket_.get(), peer.raw(), &peer.size, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!accepted) {
      if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) MakeRoom();
      return;
    }
    const auto place = connections_.emplace(connections_.end());
    *place = std::make_shared<Connection>(*this, std::move(accepted), peer.IsLoopback(), place);
  }
}

void Listener::MakeRoom() {
  full_log_.Log(
      reactor_.loop().Now(), LogLevel::kWarning,
      absl::StrCat("the master has no descriptor left for more than ", connections_.size(),
                   " connections, and closes idle ones: raise `ulimit -n`"));
  const auto idle = std::find_if(connections_.begin(), connections_.end(),
                                 [](const auto& caller) { return caller->Expendable(); });
  if (idle != connections_.end()) {
    connections_.erase(idle);
  } else {
    accepting_ = reactor_.loop().After(kPauseWhenFull, [this] { Listen(); });
  }
}

}  // namespace muster::http
