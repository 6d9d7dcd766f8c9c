// The retry loop that every call goes through.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "io/loop.h"
#include "store/backend.h"
#include "store/client.h"

namespace muster {
struct OperationCounters;
}  // namespace muster

namespace muster::core {

absl::Status CheckPolicy(const RetryPolicy& policy);

// The pause after the `failures`th failure in a row. `random` is in [0, 1).
Duration Backoff(const RetryPolicy& policy, int failures, double random);

// Ends a pause early if the connection comes back, unless attempts are counted: a flapping link
// would use them up.
Pending Pause(Connection& connection, const RetryPolicy& policy, Duration pause, Task resume);

// One call. A subclass makes the attempts and says whether a write is in doubt; this decides for
// how long to go on, how long to pause, and what the last error says.
class RetryLoop {
 public:
  RetryLoop(const Client& client, const CallOptions& call);
  RetryLoop(const RetryLoop&) = delete;
  RetryLoop& operator=(const RetryLoop&) = delete;
  virtual ~RetryLoop() = default;

  // If `check` is an error, the call fails with it and makes no attempt.
  static Pending Run(std::unique_ptr<RetryLoop> call, absl::Status check = absl::OkStatus());

 protected:
  // Starts an attempt, which ends by calling Failed or Succeeded.
  virtual Pending Try(const Attempt& attempt) = 0;
  // The call and its key, such as `Put "a"`. Asked only when something went wrong.
  virtual std::string Name() const = 0;
  // What it is counted under. By default the first word of Name(), which is slow.
  virtual std::string Operation() const;
  // Reports the last error. It may destroy this.
  virtual void GiveUp(absl::Status status) = 0;
  virtual bool InDoubt() const { return false; }

  // These two may destroy this.
  void Failed(Failure failure);
  template <class T>
  void Succeeded(Done<T>& done, T result) {
    Halt();
    CountTime();
    std::exchange(done, nullptr)(std::move(result));
  }

  Connection& connection() const { return connection_; }
  Backend& backend() const;
  const RetryPolicy& policy() const { return policy_; }
  // For a further round trip within the same attempt.
  Attempt attempt() const { return {.timeout = policy_.attempt_timeout, .drops = drops_}; }
  // Whether a failed attempt may have taken effect.
  bool maybe_applied() const { return maybe_applied_; }
  // Cancels whatever is under way. A subclass whose members an attempt uses calls it when
  // destroyed.
  void Halt();

 private:
  void Start(absl::Status check);
  void NextAttempt();
  void CountTime();
  Duration PauseAfter(const Failure& failure);
  void Interrupted(const absl::Status& why);
  void End(const absl::Status& status);
  void NoteEndpoint(const std::string& names);
  std::string History() const;

  Connection& connection_;
  RetryPolicy policy_;
  CallOptions limits_;
  TimePoint started_;
  Crowd crowd_;
  OperationCounters* counters_ = nullptr;
  int attempts_ = 0;
  int drops_ = 0;
  int pauses_ = 0;
  int busy_answers_ = 0;
  bool paused_ = false;
  bool maybe_applied_ = false;
  absl::Status last_error_;
  std::vector<std::string> endpoints_;
  Pending interrupt_;
  Pending step_;
};

// The failure of a write says so if it may have applied.
enum class Effect { kNone, kWrite };

// Retries a request that is safe to repeat. `send(attempt, maybe_applied, reply)` makes an attempt.
template <class T>
Pending Repeat(const Client& client, const CallOptions& call, std::string name,
               absl::AnyInvocable<Pending(const Attempt&, bool, Reply<T>)> send, Done<T> done,
               absl::Status check = absl::OkStatus(), Effect effect = Effect::kNone) {
  struct Call final : RetryLoop {
    using RetryLoop::RetryLoop;
    ~Call() override { Halt(); }

    Pending Try(const Attempt& attempt) override {
      trying = true;
      return send(attempt, maybe_applied(), [this](Outcome<T> outcome) {
        trying = false;
        if (auto* failure = std::get_if<Failure>(&outcome)) return Failed(std::move(*failure));
        Succeeded(done, std::move(*std::get_if<T>(&outcome)));
      });
    }
    std::string Name() const override { return name; }
    bool InDoubt() const override { return writes && (trying || maybe_applied()); }
    void GiveUp(absl::Status status) override { std::exchange(done, nullptr)(std::move(status)); }

    std::string name;
    bool writes = false;
    bool trying = false;
    absl::AnyInvocable<Pending(const Attempt&, bool, Reply<T>)> send;
    Done<T> done;
  };
  auto repeated = std::make_unique<Call>(client, call);
  repeated->name = std::move(name);
  repeated->writes = effect == Effect::kWrite;
  repeated->send = std::move(send);
  repeated->done = std::move(done);
  return RetryLoop::Run(std::move(repeated), std::move(check));
}

}  // namespace muster::core
