// The baseline of bare gRPC: blocking stubs with a deadline, and nothing else.
// Usage: stubs_worker get|put ENDPOINT CALLERS
#include <grpcpp/grpcpp.h>

#include <stdexcept>

#include "measure.h"
#include "muster_services.grpc.pb.h"

int main(int argc, char** argv) {
  namespace wire = muster::wire;
  const std::vector<std::string> args(argv + 1, argv + argc);
  etcdserverpb::muster_stubs::KV::Stub kv(
      grpc::CreateChannel(args.at(1), grpc::InsecureChannelCredentials()));
  const bool put = args.at(0) == "put";
  muster::bench::MeasureCalls(std::stoi(args.at(2)), [&](const std::string& key) {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(5));
    grpc::Status status;
    if (put) {
      wire::PutRequest request;
      wire::PutResponse response;
      request.set_key(key);
      request.set_value(muster::bench::kValue);
      status = kv.Put(&context, request, &response);
    } else {
      wire::RangeRequest request;
      wire::RangeResponse response;
      request.set_key(key);
      status = kv.Range(&context, request, &response);
    }
    if (!status.ok()) throw std::runtime_error(status.error_message());
  });
}
