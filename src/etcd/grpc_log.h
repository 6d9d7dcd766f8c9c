#pragma once

namespace muster::etcd {

// Keeps gRPC's own messages off stderr, unless GRPC_VERBOSITY or GRPC_TRACE asks for them. This
// affects the whole process, so it is for the command alone, before it starts any thread.
void SilenceGrpcLog();

}  // namespace muster::etcd
