#include "http/dialer.h"

#include <poll.h>

#include <cerrno>
#include <future>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "base/log.h"
#include "base/status.h"
#include "base/worker.h"

namespace muster::http {
namespace {

using Clock = std::chrono::steady_clock;

constexpr Duration kCheckEvery{20};
constexpr Duration kAskEvery{500};
// For an address that is not the name's last.
constexpr Duration kPatiencePerAddress{1'500};

// These two return 0 or an errno.
int StartConnecting(core::Fd& into, const Address& address) {
  into = core::Fd(socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (into && connect(into.get(), address.raw(), address.size) == 0) return 0;
  return errno == EINPROGRESS ? 0 : errno;
}

int FinishConnecting(const core::Fd& writable, const Address& address) {
  int error = 0;
  socklen_t size = sizeof error;
  getsockopt(writable.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  if (error != 0) return error;
  if (LocalEndOf(writable).Numeric().ToString() != address.Numeric().ToString()) return 0;
  // With no listener yet, TCP can connect a socket to itself, and it then holds the port.
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  setsockopt(writable.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  return ECONNREFUSED;
}

core::Pending ResolveAside(const HostPort& where, Done<std::vector<Address>> done) {
  return core::RunAside(
      "muster-resolve", [where] { return Resolve(where); }, std::move(done));
}

class Dialer : public std::enable_shared_from_this<Dialer> {
 public:
  Dialer(Reactor& reactor, Done<core::Fd> done) : reactor_(reactor), done_(std::move(done)) {}

  void Start(const HostPort& where) {
    core::Loop& loop = reactor_.loop();
    if (const std::optional<Address> address = ParseNumeric(where)) {
      addresses_ = {*address};
      return TryNext();
    }
    step_ = ResolveAside(where, [&loop, weak = weak_from_this()](auto addresses) {
      loop.Post([weak, addresses = std::move(addresses)] {
        const auto self = weak.lock();
        if (!self) return;
        if (!addresses.ok()) return self->Finish(addresses.status());
        self->addresses_ = *addresses;
        self->TryNext();
      });
    });
  }

 private:
  void TryNext() {
    step_.Cancel();
    if (const int error = StartConnecting(socket_, addresses_[tried_++]); error != 0) {
      timer_ = reactor_.loop().Soon([this, error] { Failed(error); });
      return;
    }
    step_ = reactor_.While(socket_.get(), Reactor::Readiness::kWritable, [this] { Connected(); });
    timer_ = reactor_.loop().After(tried_ < addresses_.size() ? kPatiencePerAddress : kForever,
                                   [this] { Failed(ETIMEDOUT); });
  }

  void Connected() {
    const int error = FinishConnecting(socket_, addresses_[tried_ - 1]);
    if (error != 0) return Failed(error);
    Finish(std::move(socket_));
  }

  void Failed(int error) {
    if (tried_ < addresses_.size()) return TryNext();
    Finish(absl::UnavailableError(core::ErrorText(error)));
  }

  void Finish(absl::StatusOr<core::Fd> result) {
    step_.Cancel();
    timer_.Cancel();
    std::exchange(done_, nullptr)(std::move(result));
  }

  Reactor& reactor_;
  Done<core::Fd> done_;
  std::vector<Address> addresses_;
  std::size_t tried_ = 0;
  core::Fd socket_;
  core::Pending step_;
  core::Pending timer_;
};

}  // namespace

core::Pending Dial(Reactor& reactor, const HostPort& where, Done<core::Fd> done) {
  auto dialer = std::make_shared<Dialer>(reactor, std::move(done));
  dialer->Start(where);
  return core::Pending([dialer = std::move(dialer)] {});
}

bool Answers(const Address& address) {
  constexpr int kPatienceMillis = 500;
  core::Fd probe;
  if (StartConnecting(probe, address) != 0) return false;
  pollfd wanted{.fd = probe.get(), .events = POLLOUT, .revents = 0};
  return poll(&wanted, 1, kPatienceMillis) == 1 && FinishConnecting(probe, address) == 0;
}

absl::StatusOr<std::vector<Address>> ResolveBy(const HostPort& where, core::TimePoint deadline,
                                               const std::stop_token& stop) {
  if (const auto numeric = ParseNumeric(where)) return std::vector{*numeric};
  std::promise<absl::StatusOr<std::vector<Address>>> promise;
  auto answer = promise.get_future();
  const core::Pending lookup = ResolveAside(
      where, [promise = std::move(promise)](auto found) mutable { promise.set_value(found); });
  while (answer.wait_for(kCheckEvery) != std::future_status::ready) {
    if (stop.stop_requested()) return core::StoppedError();
    if (Clock::now() > deadline) {
      return absl::UnavailableError("no answer from the name server about " + where.host);
    }
  }
  return answer.get();
}

absl::StatusOr<std::vector<Address>> AwaitAddresses(const HostPort& where, core::TimePoint deadline,
                                                    const std::stop_token& stop,
                                                    const char* advice) {
  core::LogThrottle log;
  while (true) {
    absl::StatusOr<std::vector<Address>> addresses = ResolveBy(where, deadline, stop);
    if (addresses.ok()) return addresses;
    const core::TimePoint next = std::min(Clock::now() + kAskEvery, deadline);
    if (next < deadline && !stop.stop_requested()) {
      log.Log(Clock::now(), LogLevel::kWarning,
              core::MessageOf(addresses.status()) + "; retrying" + advice);
    }
    while (Clock::now() < next && !stop.stop_requested()) std::this_thread::sleep_for(kCheckEvery);
    if (stop.stop_requested()) return core::StoppedError();
    if (next == deadline) return addresses;
  }
}

}  // namespace muster::http
