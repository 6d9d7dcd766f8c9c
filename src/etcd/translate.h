// Between muster's types and etcd's messages. Ranges are split around the hidden receipts here, so
// that those never show in a result or a count, and are never deleted.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "etcd/hidden_keys.h"
#include "muster/kv.h"
#include "muster_wire.pb.h"
#include "store/keys.h"

namespace muster::etcd {

using WireOps = google::protobuf::RepeatedPtrField<wire::RequestOp>;
using WireResults = google::protobuf::RepeatedPtrField<wire::ResponseOp>;

// For any message with a key and a range_end. To etcd, an empty end is one key and "\0" is no end.
template <class Request>
void SetRange(const KeyRange& range, Request& request) {
  const std::string zero(1, '\0');
  request.set_key(range.first().empty() ? zero : range.first());
  if (core::IsEmpty(range)) {
    if (request.key() == zero) request.set_key("\x01");
    request.set_range_end(request.key());
  } else if (!core::IsSingleKey(range)) {
    request.set_range_end(range.limit().value_or(zero));
  }
}

KeyValue Take(wire::KeyValue& kv);

void SetRead(const KeyRange& range, const Query& query, Revision revision,
             wire::RangeRequest& request);
void SetPut(const Op& op, wire::PutRequest& request);
OpResult Take(wire::RangeResponse& response);
OpResult Take(wire::PutResponse& response);

// Returns how many there were.
std::int64_t EraseReceipts(std::vector<KeyValue>& kvs);

// The ranges in which a receipt would change what `txn` does or answers.
std::vector<KeyRange> RangesToSearch(const Txn& txn);

// Refuses a put into `hidden`, and a condition that would depend on what is there.
absl::Status CheckHidden(const Txn& txn, const HiddenKeys& hidden);

// Append to what the request has. `revision`, if not 0, is the one that reads see.
void AddOps(const std::vector<Op>& ops, const HiddenKeys& hidden, Revision revision,
            WireOps& request);
void AddTxn(const Txn& txn, const HiddenKeys& hidden, wire::TxnRequest& request);

// The results of `ops`, whose responses begin at index `first`.
std::vector<OpResult> TakeResults(const std::vector<Op>& ops, const HiddenKeys& hidden,
                                  WireResults& responses, int first = 0);
// Also without the receipts that `hidden` did not know of.
TxnResult TakeResult(const Txn& txn, const HiddenKeys& hidden, wire::TxnResponse& response,
                     int first = 0);

}  // namespace muster::etcd
