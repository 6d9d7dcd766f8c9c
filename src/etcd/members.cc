#include "etcd/members.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"

namespace muster::etcd {
namespace {

std::string WithClusterId(const Member& member) {
  const std::string address =
      HasHostName(member.endpoint) ? member.address.value_or("") + ", " : "";
  return absl::StrCat(member.name, " (", address, "cluster id ", absl::Hex(member.cluster), ")");
}

}  // namespace

absl::Status Silent(Duration silence) {
  return absl::UnavailableError("no answer for " + core::FormatDuration(silence));
}

void Member::ForgetProbe() {
  probe.Cancel();
  probe_limit.Cancel();
  reading_since.reset();
  probe_took.reset();
}

void Member::HangUp() {
  ForgetProbe();
  channel.reset();
  leaderless = asked = identified = false;
  problem = absl::OkStatus();
}

void Members::SetEndpoints(const std::vector<Endpoint>& endpoints, const Member* in_use) {
  spares_ = may_have_spares_ && endpoints.size() == 1;
  for (Member& member : members_) {
    member.listed &= std::count(endpoints.begin(), endpoints.end(), member.endpoint) > 0;
  }
  for (const Endpoint& endpoint : endpoints) {
    const auto has = [&](const Member& one) { return one.listed && one.endpoint == endpoint; };
    if (!HasHostName(endpoint)) {
      SetAddresses(endpoint, std::vector{endpoint.host}, in_use);
    } else if (std::none_of(begin(), end(), has)) {
      Vacant(in_use) = {.endpoint = endpoint, .name = endpoint.Name()};
    }
  }
}

// One that is no longer listed, or else a new one at a random place.
Member& Members::Vacant(const Member* in_use) {
  for (Member& member : members_) {
    if (member.listed || &member == in_use) continue;
    member.HangUp();
    return member;
  }
  const auto place = static_cast<std::ptrdiff_t>(loop_.Random() % (members_.size() + 1));
  return *members_.emplace(std::next(members_.begin(), place));
}

void Members::SetAddresses(const Endpoint& endpoint, const Addresses& addresses,
                           const Member* in_use) {
  for (Member& member : members_) {
    if (member.endpoint != endpoint) continue;
    if (addresses.ok()) {
      member.listed = std::count(addresses->begin(), addresses->end(), member.address) > 0;
    } else if (!member.address) {
      member.problem = addresses.status();
    }
  }
  if (!addresses.ok()) return;
  const auto add = [&](const std::string& address, bool spare) {
    if (std::any_of(begin(), end(), [&](const Member& member) {
          return member.endpoint == endpoint && member.address == address && member.spare == spare;
        })) {
      return;
    }
    Vacant(in_use) = {
        .endpoint = endpoint, .name = endpoint.Name(), .address = address, .spare = spare};
  };
  for (const std::string& address : *addresses) {
    add(address, /*spare=*/false);
    if (spares_) add(address, /*spare=*/true);
  }
}

bool Members::alone() const {
  return std::count_if(begin(), end(), [](const Member& member) { return member.primary(); }) == 1;
}

void Members::UseCluster(core::Epoch id) {
  if (id == 0 || std::exchange(cluster_, id) == id) return;
  for (Member& member : members_) member.ours = member.cluster == id;
}

void Members::Identify(Member& member, core::Epoch id) const {
  member.identified = true;
  member.cluster = id;
  member.ours |= id != 0 && id == cluster_;
}

bool Members::IsForeign(const Member& member) const {
  return cluster_ != 0 && member.cluster != 0 && member.cluster != cluster_;
}

absl::Status Members::CheckOneCluster() const {
  const Member* first = nullptr;
  for (const Member& member : members_) {
    if (!member.listed || member.cluster == 0) continue;
    if (first == nullptr) first = &member;
    if (first->cluster == member.cluster) continue;
    return absl::FailedPreconditionError(
        absl::StrCat(WithClusterId(*first), " and ", WithClusterId(member),
                     " belong to different etcd clusters; list the members of one cluster only"));
  }
  return absl::OkStatus();
}

// An address that was never seen to be ours proves nothing: it may be another cluster's all along.
bool Members::ReplacedBy(core::Epoch id) const {
  int known = 0, changed = 0;
  for (const Member& member : members_) {
    const bool answers = member.ready() && (member.identified || member.leaderless);
    if (answers && member.cluster == cluster_) return false;
    if (!member.primary() || !member.ours) continue;
    ++known;
    changed += member.cluster == id ? 1 : 0;
  }
  return alone() || known == 0 || 2 * changed > known;
}

core::Failure Members::WhyUnusable(bool ever_connected) const {
  std::map<std::string, std::set<std::string>> names_by_cause;
  std::set<std::string> names, misconfigured;
  absl::StatusCode code = absl::StatusCode::kUnavailable;
  for (const Member& member : members_) {
    if (!member.primary()) continue;
    const std::string cause = core::MessageOf(member.problem);
    names_by_cause[cause.empty() ? "no answer yet" : cause].insert(member.name);
    names.insert(member.name);
    if (member.problem.ok() || absl::IsUnavailable(member.problem)) continue;
    misconfigured.insert(member.name);
    code = member.problem.code();
  }
  // Settings that once worked are not to blame, so then even a bad certificate is waited out.
  const bool hopeless = !ever_connected && 2 * misconfigured.size() > names.size();
  std::vector<std::string> causes;
  causes.reserve(names_by_cause.size());
  for (const auto& [cause, affected] : names_by_cause) {
    causes.push_back(absl::StrCat(absl::StrJoin(affected, ", "), ": ", cause));
  }
  return {.status = {hopeless ? code : absl::StatusCode::kUnavailable,
                     absl::StrCat("cannot use etcd at ", absl::StrJoin(causes, "; "))},
          .retry = hopeless ? core::Failure::Retry::kNever : core::Failure::Retry::kAfterPause,
          .endpoint = absl::StrJoin(names, ", ")};
}

}  // namespace muster::etcd
