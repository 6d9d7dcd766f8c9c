#include "launch/dead_launcher.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <thread>

#include "base/task.h"
#include "base/text.h"
#include "io/files.h"
#include "launch/network.h"
#include "launch/roster.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/format/records.h"

namespace muster::launch {
namespace {

constexpr Duration kNamesakeLimit{2'000}, kReleaseLimit{60'000};

// Guards whose launcher has just been killed need a moment.
bool IsGoneFromHere(const NodeCard& card, Duration limit, const std::stop_token& stop) {
  constexpr Duration kPause{2};
  if (card.network != NetworkId()) return false;
  const core::TimePoint end = core::Later(std::chrono::steady_clock::now(), limit);
  while (!BindLauncherId(card.id).ok()) {
    if (stop.stop_requested() || std::chrono::steady_clock::now() >= end) return false;
    std::this_thread::sleep_for(kPause);
  }
  return true;
}

struct StoredLauncher {
  NodeCard card;
  LeaseId lease;
};

absl::StatusOr<StoredLauncher> FindLauncher(const Store& store, std::string_view job,
                                            std::string_view node, const CallOptions& call) {
  using rendezvous::MemberRecord;
  const absl::StatusOr<GetResult> found =
      store.Get(rendezvous::JobPrefix(job) + rendezvous::MemberKey(node), {.call = call});
  if (!found.ok()) return found.status();
  const auto record = rendezvous::Decode<MemberRecord>({}, found->kv.value_or(KeyValue()));
  const std::optional<NodeCard> card = DecodeCard(record.value_or(MemberRecord{}).value);
  if (!card) return absl::NotFoundError("the job has no launcher named " + core::Quote(node));
  return StoredLauncher{*card, found->kv->lease};
}

}  // namespace

absl::StatusOr<core::Fd> BindLauncherId(const std::string& id) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  ("muster-launcher-" + id).copy(address.sun_path + 1, sizeof address.sun_path - 1);
  const core::Fd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!socket || bind(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
    return core::SystemError(errno, "cannot make a socket");
  }
  return core::Duplicate(socket.get());
}

bool IsNamesakeGone(const Store& store, const MasterOptions& node, const CallOptions& call) {
  if (node.name.empty()) return false;  // It will be made unique.
  const absl::StatusOr<StoredLauncher> older = FindLauncher(store, node.job, node.name, call);
  return older.ok() && IsGoneFromHere(older->card, kNamesakeLimit, call.stop);
}

}  // namespace muster::launch

absl::Status muster::ReleaseDeadNode(const Store& store, std::string_view job,
                                     std::string_view node, std::string_view launcher_id,
                                     const CallOptions& options) {
  const auto found = launch::FindLauncher(store, job, node, options);
  if (!found.ok()) return found.status();
  if (found->card.id != launcher_id) {
    return absl::NotFoundError("another launcher now has the name " + core::Quote(node));
  }
  const Duration limit = options.timeout.value_or(launch::kReleaseLimit);
  if (!launch::IsGoneFromHere(found->card, limit, options.stop)) {
    return absl::FailedPreconditionError("the launcher of " + core::Quote(node) +
                                         " or one of its workers may still be running");
  }
  return store.RevokeLease(found->lease, options);
}
