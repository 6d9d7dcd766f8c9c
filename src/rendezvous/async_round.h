// Master's calls within one round, for a caller that must not block. master.cc implements them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "muster/master.h"
#include "store/backend.h"

namespace muster {

// Each calls back once, on the callback thread, unless its Subscription is cancelled first.
class AsyncRound {
 public:
  template <class T>
  using Callback = absl::AnyInvocable<void(absl::StatusOr<T>)>;

  // All have come, so the next call under that name is a new all-gather, even if `values` is an
  // error.
  struct Passed {
    absl::StatusOr<std::vector<std::string>> values;
  };

  // `master` must outlive it.
  AsyncRound(const Master& master, const Round& round)
      : master_(master),
        round_{.generation = round.generation, .rank = round.rank, .size = round.size} {}

  Subscription WaitForChange(const CallOptions& options, Callback<Change> done) const;
  Subscription Set(std::string_view key, std::string_view value, const CallOptions& options,
                   Callback<core::Nothing> done) const;
  Subscription Get(std::string_view key, const CallOptions& options,
                   Callback<std::optional<std::string>> done) const;
  Subscription WaitFor(std::string_view key, const CallOptions& options,
                       Callback<std::string> done) const;
  // End it by a stop. One that is cancelled may have passed unseen.
  Subscription AllGather(std::string_view name, std::string_view value, const CallOptions& options,
                         Callback<Passed> done) const;

 private:
  const Master& master_;
  Round round_;
};

}  // namespace muster
