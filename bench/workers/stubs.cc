// The baseline of bare gRPC: blocking stubs with a deadline, and nothing else. A guarded put is the
// transaction that muster sends for an exactly-once put.
// Usage: stubs_worker get|put|put-guarded ENDPOINT CALLERS
#include <grpcpp/grpcpp.h>
#include <unistd.h>

#include <stdexcept>

#include "measure.h"
#include "muster_services.grpc.pb.h"

namespace muster::bench {
namespace {

using Kv = etcdserverpb::muster_stubs::KV::Stub;
using Leases = etcdserverpb::muster_stubs::Lease::Stub;

template <class Stub, class Request, class Response>
Response Call(Stub& stub,
              grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
              const Request& request) {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(5));
  Response response;
  const grpc::Status status = (stub.*method)(&context, request, &response);
  if (!status.ok()) throw std::runtime_error(status.error_message());
  return response;
}

void SetPut(const std::string& key, const std::string& value, std::int64_t lease,
            wire::PutRequest& put) {
  put.set_key(key);
  put.set_value(value);
  put.set_lease(lease);
}

void PutGuarded(Kv& kv, std::int64_t lease, const std::string& key) {
  // Each caller is a thread, with a receipt of its own. One that does not exist has revision 0.
  thread_local const std::string receipt =
      "/muster/v1/receipts/" + std::to_string(lease) + "/" + std::to_string(gettid());
  thread_local std::int64_t revision = 0;
  wire::TxnRequest request;
  wire::Compare& guard = *request.add_compare();
  guard.set_key(receipt);
  guard.set_target(wire::Compare::MOD);
  guard.set_mod_revision(revision);
  SetPut(receipt, "T", lease, *request.add_success()->mutable_request_put());
  SetPut(key, kValue, 0, *request.add_success()->mutable_request_put());
  const wire::TxnResponse response = Call(kv, &Kv::Txn, request);
  if (!response.succeeded()) throw std::runtime_error("the guard failed");
  revision = response.header().revision();
}

void Work(const std::string& work, const std::string& endpoint, int callers) {
  const auto channel = grpc::CreateChannel(endpoint, grpc::InsecureChannelCredentials());
  Kv kv(channel);
  if (work == "get") {
    return MeasureCalls(callers, [&](const std::string& key) {
      wire::RangeRequest request;
      request.set_key(key);
      Call(kv, &Kv::Range, request);
    });
  }
  if (work == "put") {
    return MeasureCalls(callers, [&](const std::string& key) {
      wire::PutRequest request;
      SetPut(key, kValue, 0, request);
      Call(kv, &Kv::Put, request);
    });
  }
  Leases leases(channel);
  wire::LeaseGrantRequest grant;
  grant.set_ttl(60);
  wire::LeaseRevokeRequest revoke;
  revoke.set_id(Call(leases, &Leases::LeaseGrant, grant).id());
  MeasureCalls(callers, [&](const std::string& key) { PutGuarded(kv, revoke.id(), key); });
  Call(leases, &Leases::LeaseRevoke, revoke);
}

}  // namespace
}  // namespace muster::bench

int main(int argc, char** argv) {
  const std::vector<std::string> args(argv + 1, argv + argc);
  muster::bench::Work(args.at(0), args.at(1), std::stoi(args.at(2)));
}
