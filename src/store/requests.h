// A request of the public API, written once for both its blocking and its asynchronous form.
#pragma once

#include <utility>

#include "absl/functional/function_ref.h"
#include "muster/store.h"
#include "store/access.h"
#include "store/await.h"
#include "store/keys.h"

namespace muster::core {

// Starts a request on the loop. It may refer to the caller's arguments only until it returns.
template <class T>
using Request = absl::FunctionRef<Pending(const Client&, Done<T>)>;

template <class T>
absl::StatusOr<T> Block(const Store& store, Request<T> request) {
  const Client& client = Access::ClientOf(store);
  return Await<T>(
      client.connection(), [&](Done<T> done) { return request(client, std::move(done)); },
      Blocking::kRequest);
}

template <class T>
void Spawn(const Store& store, Request<T> request, Done<T> done) {
  const Client& client = Access::ClientOf(store);
  Launch<T>(
      client.connection(), [&](Done<T> inner) { return request(client, std::move(inner)); },
      std::move(done));
}

// `revision` 0 is the latest.
inline auto ListRequest(const KeyRange& range, Revision revision, const ListOptions& options) {
  return [&range, revision, &options](const Client& client, Done<ListResult> done) {
    ReadRequest request{.range = range,
                        .query = {.limit = options.limit,
                                  .sort_by = options.sort_by,
                                  .order = options.order,
                                  .keys_only = options.keys_only,
                                  .count_only = options.count_only,
                                  .max_create_revision = options.max_create_revision,
                                  .min_create_revision = options.min_create_revision,
                                  .max_mod_revision = options.max_mod_revision,
                                  .min_mod_revision = options.min_mod_revision,
                                  .serializable = options.serializable},
                        .revision = revision};
    if (!options.skip_first) return client.List(std::move(request), options.call, std::move(done));
    // Applied to whole keys, because a directory view would trim the range's new ends apart.
    const KeyRange whole = client.view().ToStore(range);
    request.range = MakeRange(KeyAfter(whole.first()), whole.limit());
    return Client(client.connection(), {}, client.policy())
        .List(std::move(request), options.call,
              [view = client.view(),
               done = std::move(done)](absl::StatusOr<ListResult> list) mutable {
                if (list.ok()) view.FromStore(list->kvs);
                std::move(done)(std::move(list));
              });
  };
}

}  // namespace muster::core
