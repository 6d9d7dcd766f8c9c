// Lets Gloo's ranks find each other through muster. Header-only: the program links Gloo itself.
#pragma once

#include "muster/language.h"
// That comes first, so that an older C++ is refused before Gloo is looked for.
#include <gloo/common/error.h>
#include <gloo/rendezvous/store.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "muster/master.h"
#include "muster/worker.h"

namespace muster {

// Gloo's rendezvous store, on a generation's shared keys. For a second context in one generation,
// wrap it in Gloo's PrefixStore. Gloo's interface has no other way to fail, so unlike the rest of
// muster this throws.
class GlooStore : public gloo::rendezvous::Store {
 public:
  // What it throws.
  class Error : public gloo::IoException {
   public:
    explicit Error(absl::Status status)
        : gloo::IoException(std::string(status.message())), status_(std::move(status)) {}

    // For IsRoundOver and the like.
    const absl::Status& status() const { return status_; }

   private:
    absl::Status status_;
  };

  // Among the workers of `muster run`. `timeout` is for the calls to which Gloo gives none.
  explicit GlooStore(const Worker& worker, Duration timeout = kDefaultTimeout)
      : set_(std::bind_front(&Worker::Set, worker)),
        wait_for_(std::bind_front(&Worker::WaitFor, worker)),
        timeout_(timeout) {}
  // Among the members of a round. `master` must outlive it.
  GlooStore(Master& master, const Round& round, Duration timeout = kDefaultTimeout)
      : set_(std::bind_front(&Master::Set, &master, round)),
        wait_for_(std::bind_front(&Master::WaitFor, &master, round)),
        timeout_(timeout) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    Check(set_(key, std::string_view(data.data(), data.size()), Within(timeout_)));
  }

  // Waits for the key, as Gloo expects.
  std::vector<char> get(const std::string& key) override {
    const absl::StatusOr<std::string> value = wait_for_(key, Within(timeout_));
    Check(value.status());
    return {value->begin(), value->end()};
  }

  void wait(const std::vector<std::string>& keys) override { wait(keys, timeout_); }

  // `timeout` is for all the keys together.
  void wait(const std::vector<std::string>& keys,
            const std::chrono::milliseconds& timeout) override {
    const auto start = std::chrono::steady_clock::now();
    for (const std::string& key : keys) {
      const auto spent = std::chrono::floor<Duration>(std::chrono::steady_clock::now() - start);
      const Duration left = std::max(timeout - spent, Duration(1));
      Check(wait_for_(key, Within(timeout == gloo::kNoTimeout ? timeout : left)).status());
    }
  }

 private:
  static CallOptions Within(Duration timeout) {
    return {.timeout = timeout == gloo::kNoTimeout ? kForever : timeout};
  }
  static void Check(const absl::Status& status) {
    if (!status.ok()) throw Error(status);
  }

  std::function<absl::Status(std::string_view, std::string_view, const CallOptions&)> set_;
  std::function<absl::StatusOr<std::string>(std::string_view, const CallOptions&)> wait_for_;
  Duration timeout_;
};

}  // namespace muster
