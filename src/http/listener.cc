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
#include "http/stream.h"

namespace muster::http {
namespace {

// Closing with input unread resets the connection, and the client may never see the refusal.
constexpr Duration kLinger{2'000};
constexpr Duration kPauseWhenFull{100};
constexpr int kAcceptsPerTurn = 256;

// Leaves the rest of the process some descriptors: it may be a launcher.
std::size_t MaxCallers() {
  rlimit files{.rlim_cur = 1'024, .rlim_max = 1'024};
  getrlimit(RLIMIT_NOFILE, &files);
  return files.rlim_cur - std::min<rlim_t>(files.rlim_cur / 4, 256);
}

bool Says(const Head& head, std::string_view field, const char* value) {
  return absl::EqualsIgnoreCase(core::ToAbsl(head.Field(field)), value);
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

// One connection, with one request at a time.
class Listener::Caller : public std::enable_shared_from_this<Caller> {
 public:
  using Place = std::list<std::shared_ptr<Caller>>::iterator;

  Caller(Listener& listener, core::Fd socket, Place place)
      : listener_(listener),
        place_(place),
        stream_(listener.reactor_, std::move(socket), [this] { Advance(); }) {
    Enter(Phase::kIdle);
  }

  // Not waiting for the server. A new connection is given time to send its request.
  bool Expendable() const {
    return phase_ != Phase::kHandling &&
           (served_ || core::Later(entered_, kPauseWhenFull) <= loop().Now());
  }

 private:
  enum class Phase { kIdle, kHead, kBody, kHandling, kReplying, kLingering, kClosed };

  core::Loop& loop() const { return listener_.reactor_.loop(); }

  void Enter(Phase phase) {
    phase_ = phase;
    entered_ = loop().Now();
    if (phase == Phase::kBody) return;  // One deadline covers the whole request.
    if (phase == Phase::kHandling || phase == Phase::kClosed) return deadline_.Cancel();
    deadline_ = loop().After(phase == Phase::kLingering ? kLinger : listener_.options_.timeout,
                             [this] { Expire(); });
  }

  void Expire() {
    // On a kept connection, a refusal could be taken for the answer to the next request.
    if (phase_ > Phase::kBody || (phase_ == Phase::kIdle && served_)) {
      Enter(Phase::kClosed);
    } else {
      Refuse(Refusal(kRequestTimeout, "no whole request came within " +
                                          core::FormatDuration(listener_.options_.timeout)));
    }
    Advance();
  }

  // It may destroy this.
  void Advance() {
    if (std::exchange(advancing_, true)) return;
    while (Step()) {
    }
    advancing_ = false;
    const bool flooded = stream_.input().size() > 2 * kMaxBodyBytes;
    if (phase_ == Phase::kClosed || flooded) listener_.callers_.erase(place_);
  }

  // Whether the phase changed.
  bool Step() {
    const Phase before = phase_;
    switch (phase_) {
      case Phase::kIdle:
        if (!stream_.input().empty()) Enter(Phase::kHead);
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
    request_ = {.head = *std::move(head), .connection = weak_from_this()};
    with_body_ = request_.method() != "HEAD";
    last_ = request_.head.third != "HTTP/1.1" || Says(request_.head, "connection", "close");
    std::optional<Response> refusal = CheckFraming(request_.head);
    if (!refusal && listener_.options_.screen) refusal = listener_.options_.screen(request_);
    if (refusal) return Refuse(*refusal);
    if (Says(request_.head, "expect", "100-continue") && request_.head.third == "HTTP/1.1") {
      stream_.Write("HTTP/1.1 100 Continue\r\n\r\n");
    }
    Enter(Phase::kBody);
  }

  void ReadBody() {
    if (stream_.input().size() < request_.head.body_bytes) return;
    request_.body = stream_.Take(request_.head.body_bytes);
    served_ = true;
    Enter(Phase::kHandling);
    work_ = listener_.router_.Handle(std::exchange(request_, {}), [this](const Response& response) {
      work_.Cancel();
      Reply(response);
      Advance();
    });
  }

  void Refuse(const Response& refusal) {
    last_ = true;
    Reply(refusal);
  }

  void Reply(const Response& response) {
    stream_.Write(Format(response, last_, std::exchange(with_body_, true)));
    listener_.callers_.splice(listener_.callers_.end(), listener_.callers_, place_);
    Enter(Phase::kReplying);
  }

  Listener& listener_;
  Place place_;
  Stream stream_;
  Phase phase_ = Phase::kIdle;
  core::TimePoint entered_;
  Request request_;
  bool with_body_ = true;
  bool last_ = false;
  bool served_ = false;
  bool advancing_ = false;
  core::Pending deadline_;
  core::Pending work_;
};

Listener::Listener(Reactor& reactor, core::Fd socket, const Router& router, ListenerOptions options)
    : reactor_(reactor),
      socket_(std::move(socket)),
      router_(router),
      options_(std::move(options)),
      max_callers_(MaxCallers()) {
  Listen();
}

Listener::~Listener() = default;

void Listener::Listen() {
  accepting_ = reactor_.While(socket_.get(), Reactor::Readiness::kReadable, [this] { Accept(); });
}

void Listener::Accept() {
  // Only for the first is it known that somebody is waiting.
  if (callers_.size() >= max_callers_) return MakeRoom();
  for (int i = 0; i < kAcceptsPerTurn && callers_.size() < max_callers_; ++i) {
    core::Fd accepted(accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!accepted) {
      if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) MakeRoom();
      return;
    }
    const auto place = callers_.emplace(callers_.end());
    *place = std::make_shared<Caller>(*this, std::move(accepted), place);
  }
}

void Listener::MakeRoom() {
  full_log_.Log(reactor_.loop().Now(), LogLevel::kWarning,
                absl::StrCat("the master has no descriptor left for more than ", callers_.size(),
                             " connections, and closes idle ones: raise `ulimit -n`"));
  const auto idle = std::find_if(callers_.begin(), callers_.end(),
                                 [](const auto& caller) { return caller->Expendable(); });
  if (idle != callers_.end()) {
    callers_.erase(idle);
  } else {
    accepting_ = reactor_.loop().After(kPauseWhenFull, [this] { Listen(); });
  }
}

}  // namespace muster::http
