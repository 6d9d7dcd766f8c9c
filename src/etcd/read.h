// Reads that leave out receipts. etcd cannot filter by the middle of a key, so where it counts,
// cuts short or deletes a range, the range's keys are searched for other clients' receipts.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "etcd/hidden_keys.h"
#include "etcd/rpc_client.h"
#include "store/backend.h"

namespace muster::etcd {

struct FoundReceipts {
  std::set<std::string> directories{};
  std::int64_t keys = 0;
};

// Those outside `known`'s directories, at `revision` or, if that is 0, now. It skips a range that
// the user may not read.
core::Pending FindReceipts(RpcClient& rpc, const HiddenKeys& known, std::vector<KeyRange> ranges,
                           Revision revision, bool serializable, const core::Attempt& attempt,
                           core::Reply<FoundReceipts> reply);

// As Backend::Read.
core::Pending ReadVisible(RpcClient& rpc, const HiddenKeys& known, const core::ReadRequest& request,
                          const core::Attempt& attempt, core::Reply<core::Page> reply);

}  // namespace muster::etcd
