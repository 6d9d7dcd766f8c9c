// Single attempts at the calls in wire.h, and what they show about the master.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/listeners.h"
#include "embedded/codec.h"
#include "http/channel.h"
#include "store/backend.h"

namespace muster::embedded {

struct SendOptions {
  Duration timeout{};
  core::Epoch epoch = 0;  // If set, a master in another life refuses with IsStoreReset.
  http::Lane lane = http::Lane::kRequests;
  std::shared_ptr<const http::Channel::Exchange>* progress = nullptr;  // Set to the exchange.
};

// A lease without time would be refreshed without pause.
inline bool IsUsable(const Lease& lease) { return lease.ttl.count() > 0; }
inline bool IsUsable(const auto& /*answer*/) { return true; }

// It lives on the reactor's loop, and outlives its Pendings.
class MasterLink {
 public:
  // With no token, it offers the home folder's to a master that asks for one. `fields` are more
  // header lines for each request.
  MasterLink(http::Reactor& reactor, const core::HostPort& master, const std::string& token,
             const std::string& fields);

  template <class Call>
  core::Pending Ask(const Call& call, const SendOptions& options,
                    core::Reply<typename Call::Answer> reply) {
    std::string body;
    Encode(CallHeader{.client = id_, .epoch = options.epoch}, body);
    Encode(call, body);
    return Post(
        Call::kRoute, std::move(body), options,
        [this, reply = std::move(reply)](core::Outcome<std::string_view> outcome) mutable {
          if (auto* failure = std::get_if<core::Failure>(&outcome)) {
            return std::move(reply)(std::move(*failure));
          }
          typename Call::Answer answer;
          if (!Decode(*std::get_if<std::string_view>(&outcome), answer) || !IsUsable(answer)) {
            return std::move(reply)(Garbled());
          }
          std::move(reply)(std::move(answer));
        });
  }

  core::Loop& loop() const { return loop_; }
  // From the last answer. It is empty before the first, and just after a restart was noticed.
  const AnswerHeader& known() const { return known_; }
  core::Failure Garbled() const;
  ConnectionState state() const;
  void OnStateChange(std::function<void()> handler) { state_changed_ = std::move(handler); }
  // It sees each exchange as it begins, and when it is finished.
  using Observer = std::function<void(const http::Channel::Exchange&, bool finished)>;
  void Observe(Observer observer) { observer_ = std::move(observer); }
  void Disconnect() { channel_.CloseIdle(); }

 private:
  core::Pending Post(std::string_view route, std::string body, const SendOptions& options,
                     core::Reply<std::string_view> reply);
  core::Outcome<std::string_view> Interpret(const http::Channel::Exchange& exchange,
                                            core::Epoch asked);
  core::Pending Identify(const http::Channel::Exchange& stranger, Duration timeout,
                         core::Reply<std::string_view> reply);
  core::Pending ReadHomeToken(core::Listeners<const absl::Status&>::Handler done);
  void Forget();
  void Enter(ConnectionState::Phase phase, std::string detail = "");

  core::Loop& loop_;
  const std::string endpoint_;
  const std::string fields_;
  std::string token_;
  const std::optional<std::string> home_;  // Unset if the token was given.
  const std::uint64_t id_;
  http::Channel channel_;
  AnswerHeader known_;
  ConnectionState::Phase phase_ = ConnectionState::Phase::kIdle;
  std::string detail_;
  std::optional<core::TimePoint> last_answer_;
  std::function<void()> state_changed_;
  Observer observer_;
  core::Listeners<const absl::Status&> awaiting_token_;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>();  // For tasks that were posted.
  core::Pending reading_token_;
};

}  // namespace muster::embedded
