#include "launch/namesake.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <thread>

#include "io/files.h"
#include "launch/network.h"
#include "launch/roster.h"
#include "rendezvous/format/keys.h"
#include "rendezvous/format/records.h"

namespace muster::launch {
namespace {

// Guards whose launcher has just been killed need a moment.
bool IsGoneFromHere(const NodeCard& card, const std::stop_token& stop) {
  constexpr int kTries = 100;
  constexpr Duration kPause{20};
  if (card.network != NetworkId()) return false;
  for (int i = 0; i < kTries && !stop.stop_requested(); ++i) {
    if (BindLauncherId(card.id).ok()) return true;
    std::this_thread::sleep_for(kPause);
  }
  return false;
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
  using rendezvous::MemberRecord;
  if (node.name.empty()) return false;  // It will be made unique.
  const absl::StatusOr<GetResult> found =
      store.Get(rendezvous::JobPrefix(node.job) + rendezvous::MemberKey(node.name), {.call = call});
  if (!found.ok() || !found->kv) return false;
  const auto record = rendezvous::Decode<MemberRecord>({}, *found->kv);
  const std::optional<NodeCard> card = DecodeCard(record.value_or(MemberRecord{}).value);
  return card && IsGoneFromHere(*card, call.stop);
}

}  // namespace muster::launch
