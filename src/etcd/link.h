// A connection to one endpoint, for what has to be asked of a certain member.
#pragma once

#include "etcd/router.h"
#include "etcd/rpc_client.h"

namespace muster::etcd {

// It dials and logs in as `like` does. Do not destroy it from inside one of its replies.
struct Link {
  Link(const RpcClient& like, const Endpoint& endpoint)
      : router(like.router().loop(), like.router().queue(), Only(endpoint, like), nullptr),
        rpc(router, like.credentials()) {}

  static Dialling Only(const Endpoint& endpoint, const RpcClient& like) {
    Dialling dialling = like.router().dialling();
    dialling.endpoints = {endpoint};
    return dialling;
  }

  Router router;
  RpcClient rpc;
};

}  // namespace muster::etcd
