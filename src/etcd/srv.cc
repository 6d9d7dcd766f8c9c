#include "etcd/srv.h"

#include <arpa/nameser.h>
#include <netdb.h>
#include <resolv.h>

#include <algorithm>
#include <array>
#include <span>

#include "absl/strings/str_cat.h"
#include "io/host_port.h"

namespace muster::etcd {
namespace {

constexpr std::size_t kMaxTargets = 64;

int TwoBytes(const unsigned char* at) { return at[0] << 8 | at[1]; }

// It stops at the first thing that is malformed, and passes over a target that is no host.
std::vector<Endpoint> TargetsIn(std::span<const unsigned char> reply, bool tls) {
  constexpr int kPortOffset = 4, kTargetOffset = 6;  // After the priority and the weight.
  std::vector<Endpoint> targets;
  if (reply.size() < NS_HFIXEDSZ) return targets;
  const unsigned char* const end = reply.data() + reply.size();
  const unsigned char* next = reply.data() + NS_HFIXEDSZ;
  const auto skip_name_and = [&](int bytes) {
    const int name = dn_skipname(next, end);
    if (name < 0 || end - next < name + bytes) return false;
    next += name + bytes;
    return true;
  };
  for (int questions = TwoBytes(&reply[4]); questions > 0; --questions) {
    if (!skip_name_and(NS_QFIXEDSZ)) return targets;
  }
  for (int answers = TwoBytes(&reply[6]); answers > 0 && targets.size() < kMaxTargets; --answers) {
    if (!skip_name_and(NS_RRFIXEDSZ)) break;
    const int type = TwoBytes(next - NS_RRFIXEDSZ), size = TwoBytes(next - 2);
    if (end - next < size) break;
    std::array<char, NS_MAXDNAME> host{};
    if (type == ns_t_srv && size > kTargetOffset &&
        dn_expand(reply.data(), end, next + kTargetOffset, host.data(), host.size()) > 0) {
      const std::string text = absl::StrCat(host.data(), ":", TwoBytes(next + kPortOffset));
      if (core::ParseHostPort(text).ok()) {
        const auto parsed = ParseEndpoints({text}, tls);
        if (parsed.ok()) targets.push_back(parsed->endpoints.front());
      }
    }
    next += size;
  }
  return targets;
}

}  // namespace

absl::StatusOr<std::vector<Endpoint>> LookUpSrv(const Endpoint& name) {
  struct __res_state resolver {};
  if (res_ninit(&resolver) != 0) return absl::UnavailableError("the resolver cannot be set up");
  std::vector<unsigned char> reply(NS_MAXMSG);
  const int size =
      res_nsearch(&resolver, name.host.c_str(), ns_c_in, ns_t_srv, reply.data(), NS_MAXMSG);
  const bool unanswered = size < 0 && resolver.res_h_errno == TRY_AGAIN;
  res_nclose(&resolver);
  reply.resize(static_cast<std::size_t>(std::clamp(size, 0, NS_MAXMSG)));
  std::vector<Endpoint> targets = TargetsIn(reply, name.tls);
  if (!targets.empty()) return targets;
  return absl::UnavailableError(unanswered ? "the DNS did not answer for its SRV records"
                                           : "the name has no SRV record that names a host");
}

}  // namespace muster::etcd
