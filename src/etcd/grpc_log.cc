#include "etcd/grpc_log.h"

#include <grpc/support/log.h>

#include <cstdlib>

namespace muster::etcd {

void SilenceGrpcLog() {
  if (std::getenv("GRPC_VERBOSITY") != nullptr || std::getenv("GRPC_TRACE") != nullptr) return;
  // The variable is the one switch that all gRPC releases have. Child processes must not get it.
  setenv("GRPC_VERBOSITY", "NONE", 1);
  gpr_log_verbosity_init();
  unsetenv("GRPC_VERBOSITY");
}

}  // namespace muster::etcd
