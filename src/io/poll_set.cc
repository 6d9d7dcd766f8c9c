#include "io/poll_set.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <cerrno>
#include <climits>

#include "io/files.h"

namespace muster::core {

void PollSet::Wait(TimePoint until) && {
  const TimePoint now = std::chrono::steady_clock::now();
  const Duration left = std::chrono::ceil<Duration>(std::max(until, now) - now);
  const int timeout = static_cast<int>(std::min(left, Duration(INT_MAX)).count());
  if (poll(fds_.data(), fds_.size(), timeout) <= 0) return;
  for (std::size_t i = 0; i < fds_.size(); ++i) {
    if (fds_[i].revents != 0) std::move(handlers_[i])();
  }
}

absl::StatusOr<Wakeup> Wakeup::Create() {
  const Fd first(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!first) return SystemError(errno, "cannot make an event descriptor");
  absl::StatusOr<Fd> event = Duplicate(first.get());
  if (!event.ok()) return event.status();
  return Wakeup(*std::move(event));
}

void Wakeup::Send() const { eventfd_write(event_.get(), 1); }

void Wakeup::AddTo(PollSet& set) const {
  set.Add(event_.get(), POLLIN, [this] {
    eventfd_t count = 0;
    eventfd_read(event_.get(), &count);
  });
}

}  // namespace muster::core
