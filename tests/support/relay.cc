#include "support/relay.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <optional>
#include <set>
#include <stdexcept>
#include <thread>

#include "support/eventually.h"
#include "support/http2_splitter.h"
#include "support/port.h"
#include "support/relay_side.h"
#include "support/socket.h"

namespace muster::test {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr std::size_t kGreetingBytes = 2048;
constexpr milliseconds kBodyPatience{200};

struct Connection {
  enum class State { kRelaying, kHolding, kReleased };

  void Cut() {
    client.Reset();
    server.Reset();
  }

  bool Finished() const {
    if (state != State::kRelaying) return !server.open();
    return (!client.open() && !server.next_due()) || (!server.open() && !client.next_due());
  }

  RelaySide client, server;
  State state = State::kRelaying;
  Http2Splitter splitter{};
  std::string greeting{};       // The client's first bytes.
  std::vector<Frame> unsent{};  // From the client, and kept from the server for now.
  std::set<std::uint32_t> bodiless_streams{};
  Clock::time_point body_due{};
  std::set<std::uint32_t> marked_streams{};  // An answer on one of these ends the connection.
};

struct Fault {
  enum class Kind { kDropReply, kHoldRequest };
  Kind kind;
  std::string text;
};

struct Rules {
  bool stalled = false;
  milliseconds request_delay{0}, reply_delay{0};
  std::vector<std::string> banned{};
  std::optional<std::string> swallowed{}, garbled{};
  std::vector<Fault> armed{};
};

std::string Join(std::vector<Frame>::const_iterator first, std::vector<Frame>::const_iterator end) {
  std::string bytes;
  for (; first != end; ++first) bytes += first->bytes;
  return bytes;
}

}  // namespace

class Relay::Impl {
 public:
  Impl(std::vector<std::string> targets, std::string host, int port)
      : host_(std::move(host)),
        number_(port != 0 ? port : port_.number()),
        targets_(std::move(targets)) {
    Listen(true);
    thread_ = std::thread([this] { Serve(); });
  }

  ~Impl() {
    Control([&] { stopping_ = true; });
    thread_.join();
  }

  // Runs `change` while the relay's thread is outside poll(), so it may close any socket.
  template <class Change>
  std::invoke_result_t<Change> Control(Change change) {
    const std::scoped_lock turn(turnstile_);
    eventfd_write(wake_.get(), 1);
    const std::scoped_lock lock(mutex_);
    return change();
  }

  void Listen(bool listen) {
    if (listen == static_cast<bool>(listener_)) return;
    listener_ = listen ? TryListen(number_, host_) : Descriptor();
    if (listen && !listener_) throw std::runtime_error("the relay cannot listen on " + endpoint);
  }

  bool IsBanned(const std::string& bytes) const {
    return std::any_of(rules.banned.begin(), rules.banned.end(), [&](const std::string& text) {
      return bytes.find(text) != std::string::npos;
    });
  }

 private:
  Port port_;
  const std::string host_;
  const int number_;

 public:
  const std::string endpoint = host_ + ":" + std::to_string(number_);
  // Only for use inside Control.
  Rules rules;
  RelayStats stats;
  std::list<Connection> connections;

 private:
  void Serve() {
    for (;;) {
      std::unique_lock turn(turnstile_);  // Lets a waiting Control go first.
      const std::scoped_lock lock(mutex_);
      eventfd_t ignored = 0;
      eventfd_read(wake_.get(), &ignored);
      turn.unlock();
      if (stopping_) return;
      Step();
    }
  }

  void Step() {
    connections.remove_if([](const Connection& connection) { return connection.Finished(); });
    std::vector<pollfd> polled = {{wake_.get(), POLLIN, 0}, {listener_.get(), POLLIN, 0}};
    const Clock::time_point now = Clock::now();
    Clock::time_point wake_at = now + std::chrono::hours{1};
    const auto watch = [&](const RelaySide& side, const RelaySide& other) {
      short events = other.full() ? 0 : POLLIN;
      if (const auto due = side.next_due()) {
        if (*due <= now) events |= POLLOUT;
        if (*due > now) wake_at = std::min(wake_at, *due);
      }
      polled.push_back({events == 0 ? -1 : side.fd(), events, 0});
    };
    if (!rules.stalled) {
      for (const Connection& connection : connections) {
        watch(connection.client, connection.server);
        watch(connection.server, connection.client);
        if (connection.state == Connection::State::kRelaying && !connection.unsent.empty()) {
          wake_at = std::min(wake_at, std::max(now, connection.body_due));
        }
      }
    }
    poll(polled.data(), polled.size(),
         static_cast<int>(std::chrono::ceil<milliseconds>(wake_at - now).count()));

    auto connection = connections.begin();
    for (std::size_t i = 2; i < polled.size(); i += 2, ++connection) {
      if ((polled[i].revents & ~POLLOUT) != 0) ReadClient(*connection);
      if ((polled[i + 1].revents & ~POLLOUT) != 0) ReadServer(*connection);
      Forward(*connection);
      stats.bytes_to_server += connection->server.Flush();
      stats.bytes_to_client += connection->client.Flush();
    }
    if (polled[1].revents != 0) Accept();
  }

  void Accept() {
    Descriptor client(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!client) return;
    const std::string& target =
        targets_[static_cast<std::size_t>(stats.connections++) % targets_.size()];
    connections.push_back({RelaySide(std::move(client)), RelaySide(StartConnecting(target))});
  }

  std::optional<Fault::Kind> Fire(const std::string& request) {
    if (request.empty()) return std::nullopt;
    const auto fault = std::find_if(rules.armed.begin(), rules.armed.end(), [&](const Fault& f) {
      return request.find(f.text) != std::string::npos;
    });
    if (fault == rules.armed.end()) return std::nullopt;
    const Fault::Kind kind = fault->kind;
    rules.armed.erase(fault);
    return kind;
  }

  void ReadClient(Connection& connection) {
    const std::string bytes = connection.client.Receive();
    if (bytes.empty()) return;
    connection.greeting.append(bytes, 0, kGreetingBytes - connection.greeting.size());
    if (IsBanned(bytes)) return connection.Cut();

    for (Frame& frame : connection.splitter.FromClient(bytes)) {
      const std::uint32_t stream = frame.stream;
      if (frame.opens_stream) {
        ++stats.streams;
        connection.bodiless_streams.insert(stream);
        connection.body_due = Clock::now() + kBodyPatience;
      }
      if (!frame.request.empty()) connection.bodiless_streams.erase(stream);
      if (rules.swallowed && frame.request.find(*rules.swallowed) != std::string::npos) continue;
      const std::optional<Fault::Kind> fault = Fire(frame.request);
      connection.unsent.push_back(std::move(frame));
      if (fault == Fault::Kind::kDropReply) connection.marked_streams.insert(stream);
      if (fault == Fault::Kind::kHoldRequest) return Hold(connection, stream);
    }
  }

  // The headers are held too, because the server starts a call's deadline when it sees them.
  void Hold(Connection& connection, std::uint32_t stream) {
    ForwardUpTo(connection, {stream});
    connection.marked_streams = {stream};
    connection.state = Connection::State::kHolding;
    connection.client.Reset();
    ++stats.requests_held;
  }

  // While a hold is armed, a call's headers wait for its body, which may come in a later packet.
  void Forward(Connection& connection) {
    if (connection.state == Connection::State::kHolding) return;
    const bool hold_armed = std::any_of(rules.armed.begin(), rules.armed.end(), [](const Fault& f) {
      return f.kind == Fault::Kind::kHoldRequest;
    });
    if (!hold_armed || !connection.client.open() || Clock::now() >= connection.body_due) {
      connection.bodiless_streams.clear();
    }
    ForwardUpTo(connection, connection.bodiless_streams);
  }

  // Forwards the frames before the first one on any of `streams`.
  void ForwardUpTo(Connection& connection, const std::set<std::uint32_t>& streams) const {
    std::vector<Frame>& unsent = connection.unsent;
    const auto end = std::find_if(unsent.begin(), unsent.end(),
                                  [&](const Frame& f) { return streams.contains(f.stream); });
    connection.server.Enqueue(Join(unsent.begin(), end), rules.request_delay);
    unsent.erase(unsent.begin(), end);
  }

  void ReadServer(Connection& connection) {
    if (!connection.server.open()) return;
    std::string bytes = connection.server.Receive();
    if (bytes.empty()) return;
    if (rules.garbled) {
      if (const std::size_t at = bytes.find(*rules.garbled); at != bytes.npos) bytes[at] ^= 1;
    }
    const std::vector<Frame> frames = connection.splitter.FromServer(bytes);
    const bool answered = std::any_of(frames.begin(), frames.end(), [&](const Frame& frame) {
      return frame.is_answer && connection.marked_streams.contains(frame.stream);
    });
    if (!answered) {
      return connection.client.Enqueue(Join(frames.begin(), frames.end()), rules.reply_delay);
    }
    if (connection.state == Connection::State::kRelaying) ++stats.replies_dropped;
    if (connection.state == Connection::State::kReleased) ++stats.requests_landed;
    connection.Cut();
  }

  const std::vector<std::string> targets_;
  const Descriptor wake_{CheckCall(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC), "eventfd")};
  Descriptor listener_;
  bool stopping_ = false;
  std::mutex turnstile_, mutex_;
  std::thread thread_;
};

Relay::Relay(std::string target) : Relay(std::vector{std::move(target)}) {}
Relay::Relay(std::vector<std::string> targets)
    : impl_(std::make_unique<Impl>(std::move(targets), "127.0.0.1", 0)) {}
Relay::Relay(std::string target, std::string host, int port)
    : impl_(std::make_unique<Impl>(std::vector{std::move(target)}, std::move(host), port)) {}
Relay::~Relay() = default;

const std::string& Relay::endpoint() const { return impl_->endpoint; }

RelayStats Relay::stats() const {
  return impl_->Control([&] {
    RelayStats stats = impl_->stats;
    for (const Connection& connection : impl_->connections) {
      stats.open_sockets += connection.client.open() + connection.server.open();
    }
    return stats;
  });
}

void Relay::CutConnections() {
  impl_->Control([&] {
    for (Connection& connection : impl_->connections) {
      if (connection.state == Connection::State::kRelaying) connection.Cut();
    }
  });
}

void Relay::RefuseConnections(bool refuse) {
  impl_->Control([&] { impl_->Listen(!refuse); });
}

void Relay::Stall(bool stall) {
  impl_->Control([&] { impl_->rules.stalled = stall; });
}

void Relay::DelayRequests(milliseconds delay) {
  impl_->Control([&] { impl_->rules.request_delay = delay; });
}

void Relay::DelayReplies(milliseconds delay) {
  impl_->Control([&] { impl_->rules.reply_delay = delay; });
}

void Relay::Ban(std::vector<std::string> texts) {
  impl_->Control([&] {
    impl_->rules.banned = std::move(texts);
    for (Connection& connection : impl_->connections) {
      if (impl_->IsBanned(connection.greeting)) connection.Cut();
    }
  });
}

void Relay::SwallowRequests(std::string text) {
  impl_->Control([&] { impl_->rules.swallowed = std::move(text); });
}

void Relay::GarbleReplies(std::string text) {
  impl_->Control([&] { impl_->rules.garbled = std::move(text); });
}

void Relay::DropNextReply(std::string text) {
  impl_->Control([&] { impl_->rules.armed.push_back({Fault::Kind::kDropReply, std::move(text)}); });
}

void Relay::HoldNextRequest(std::string text) {
  impl_->Control([&] {
    impl_->rules.armed.push_back({Fault::Kind::kHoldRequest, std::move(text)});
  });
}

int Relay::ReleaseHeld() {
  const int landed_before = impl_->Control([&] {
    for (Connection& connection : impl_->connections) {
      if (connection.state != Connection::State::kHolding) continue;
      connection.state = Connection::State::kReleased;
      std::vector<Frame> held = std::exchange(connection.unsent, {});
      connection.server.Enqueue(Join(held.begin(), held.end()), milliseconds{0});
    }
    return impl_->stats.requests_landed;
  });
  const auto all_ended = [&] {
    return std::none_of(
        impl_->connections.begin(), impl_->connections.end(),
        [](const Connection& c) { return c.state == Connection::State::kReleased; });
  };
  // A server that stays silent shows in the count.
  static_cast<void>(Eventually([&] { return impl_->Control(all_ended); }));
  return stats().requests_landed - landed_before;
}

void Relay::Heal() {
  impl_->Control([&] {
    impl_->rules = {};
    impl_->Listen(true);
  });
}

}  // namespace muster::test
