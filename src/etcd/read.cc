#include "etcd/read.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "etcd/classify.h"
#include "etcd/translate.h"
#include "store/keys.h"

namespace muster::etcd {
namespace {

using core::Failure;
using core::Outcome;
using core::Page;
using core::Pending;

// A read of a few keys from a larger range than this does not search all of it just for its count.
constexpr std::int64_t kMaxSearchedForLimit = 10'000;
// etcd counts the rest of the range for every page, so a search has few.
constexpr std::int64_t kSearchPages = 16;
constexpr std::int64_t kFirstSearchKeys = 512;

Page ToPage(OpResult read, const wire::ResponseHeader& header) {
  return {.list = {std::move(read.kvs), read.more, header.revision(), read.count},
          .epoch = header.cluster_id()};
}

Rpc ReadRpc(Method method, std::shared_ptr<const Message> request, const Query& query,
            const core::Attempt& attempt) {
  return {.method = method,
          .request = std::move(request),
          .attempt = attempt,
          .require_leader = !query.serializable};
}

Pending ReadAround(RpcClient& rpc, const HiddenKeys& known, const core::ReadRequest& request,
                   const core::Attempt& attempt, core::Reply<Page> reply) {
  if (const std::vector<KeyRange> pieces = known.Pieces(request.range); pieces.size() == 1) {
    auto range = std::make_shared<wire::RangeRequest>();
    SetRead(pieces.front(), request.query, request.revision, *range);
    return rpc.CallInPlace<wire::RangeResponse>(
        ReadRpc(Method::kRange, std::move(range), request.query, attempt),
        Then<Message*>(std::move(reply), [](Message* message) {
          auto& response = static_cast<wire::RangeResponse&>(*message);
          return ToPage(Take(response), response.header());
        }));
  }
  auto pieces = std::make_shared<wire::TxnRequest>();
  const std::vector<Op> read = {Op::Read(request.range, request.query)};
  AddOps(read, known, request.revision, *pieces->mutable_success());
  return rpc.Call<wire::TxnResponse>(
      ReadRpc(Method::kTxn, std::move(pieces), request.query, attempt),
      Then<wire::TxnResponse>(std::move(reply), [read, &known](wire::TxnResponse& response) {
        return ToPage(std::move(TakeResults(read, known, *response.mutable_responses()).front()),
                      response.header());
      }));
}

class ReceiptSearch {
 public:
  ReceiptSearch(RpcClient& rpc, const HiddenKeys& known, std::vector<KeyRange> ranges,
                Revision revision, bool serializable, const core::Attempt& attempt,
                core::Reply<FoundReceipts> reply)
      : rpc_(rpc),
        known_(known),
        ranges_(std::move(ranges)),
        revision_(revision),
        serializable_(serializable),
        attempt_(attempt),
        reply_(std::move(reply)) {
    step_ = rpc.router().loop().Soon([this] { Fetch(); });
  }

 private:
  void Fetch() {
    if (ranges_.empty()) return std::exchange(reply_, nullptr)(std::move(found_));
    step_ = ReadAround(rpc_, known_,
                       {ranges_.back(),
                        {.limit = page_keys_, .keys_only = true, .serializable = serializable_},
                        revision_},
                       attempt_, [this](Outcome<Page> outcome) { Add(std::move(outcome)); });
  }

  void Add(Outcome<Page> outcome) {
    auto* failure = std::get_if<Failure>(&outcome);
    if (failure != nullptr && Classify(failure->status) != Fault::kDenied) {
      return std::exchange(reply_, nullptr)(std::move(*failure));
    }
    const ListResult page =
        failure != nullptr ? ListResult() : std::move(std::get_if<Page>(&outcome)->list);
    for (const KeyValue& kv : page.kvs) {
      const std::string_view directory = ReceiptDirectoryOf(kv.key);
      if (directory.empty()) continue;
      found_.directories.emplace(directory);
      ++found_.keys;
    }
    if (page.more && !page.kvs.empty()) {
      ranges_.back() = core::MakeRange(core::KeyAfter(page.kvs.back().key), ranges_.back().limit());
      page_keys_ = std::max(page_keys_, page.count / kSearchPages);
    } else {
      ranges_.pop_back();
    }
    Fetch();
  }

  RpcClient& rpc_;
  const HiddenKeys& known_;
  std::vector<KeyRange> ranges_;
  const Revision revision_;
  const bool serializable_;
  const core::Attempt attempt_;
  core::Reply<FoundReceipts> reply_;
  std::int64_t page_keys_ = kFirstSearchKeys;
  FoundReceipts found_;
  Pending step_;
};

class VisibleRead {
 public:
  VisibleRead(RpcClient& rpc, const HiddenKeys& known, core::ReadRequest request,
              const core::Attempt& attempt, core::Reply<Page> reply)
      : rpc_(rpc),
        known_(known),
        request_(std::move(request)),
        attempt_(attempt),
        reply_(std::move(reply)) {
    step_ = ReadAround(rpc_, known_, request_, attempt_, Next(&VisibleRead::OnPage));
  }

 private:
  template <class T>
  core::Reply<T> Next(void (VisibleRead::*step)(T&)) {
    return [this, step](Outcome<T> outcome) {
      if (auto* failure = std::get_if<Failure>(&outcome)) return End(std::move(*failure));
      (this->*step)(*std::get_if<T>(&outcome));
    };
  }

  void OnPage(Page& page) {
    page_ = std::move(page);
    ListResult& list = page_.list;
    const bool whole = std::ssize(list.kvs) == list.count;
    const std::int64_t seen = EraseReceipts(list.kvs);
    const bool counted =
        request_.query.count_only || (request_.counted && list.count <= kMaxSearchedForLimit);
    if (whole || (seen == 0 && !counted)) {
      list.count -= seen;
      return End(std::move(page_));
    }
    if (request_.revision == 0) request_.revision = list.revision;
    step_ = FindReceipts(rpc_, known_, {request_.range}, request_.revision,
                         request_.query.serializable, attempt_, Next(&VisibleRead::OnFound));
  }

  void OnFound(FoundReceipts& found) {
    page_.list.count -= found.keys;
    if (found.keys == 0 || !page_.list.more) return End(std::move(page_));
    core::ReadRequest longer = request_;
    longer.query.limit += found.keys;
    step_ = ReadAround(rpc_, known_, longer, attempt_, Next(&VisibleRead::OnLongerPage));
  }

  void OnLongerPage(Page& page) {
    std::vector<KeyValue>& kvs = page_.list.kvs = std::move(page.list.kvs);
    EraseReceipts(kvs);
    const auto limit = static_cast<std::size_t>(request_.query.limit);
    page_.list.more = page.list.more || kvs.size() > limit;
    kvs.resize(std::min(kvs.size(), limit));
    End(std::move(page_));
  }

  void End(Outcome<Page> outcome) { std::exchange(reply_, nullptr)(std::move(outcome)); }

  RpcClient& rpc_;
  const HiddenKeys& known_;
  core::ReadRequest request_;
  const core::Attempt attempt_;
  core::Reply<Page> reply_;
  Page page_;
  Pending step_;
};

}  // namespace

Pending FindReceipts(RpcClient& rpc, const HiddenKeys& known, std::vector<KeyRange> ranges,
                     Revision revision, bool serializable, const core::Attempt& attempt,
                     core::Reply<FoundReceipts> reply) {
  return Pending(
      [search = std::make_unique<ReceiptSearch>(rpc, known, std::move(ranges), revision,
                                                serializable, attempt, std::move(reply))] {});
}

Pending ReadVisible(RpcClient& rpc, const HiddenKeys& known, const core::ReadRequest& request,
                    const core::Attempt& attempt, core::Reply<Page> reply) {
  if (!MayHoldReceiptDirectories(request.range)) {
    return ReadAround(rpc, known, request, attempt, std::move(reply));
  }
  return Pending(
      [read = std::make_unique<VisibleRead>(rpc, known, request, attempt, std::move(reply))] {});
}

}  // namespace muster::etcd
