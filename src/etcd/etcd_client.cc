#include "muster/etcd_client.h"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "etcd/backend.h"
#include "etcd/health.h"
#include "store/access.h"
#include "store/requests.h"
#include "store/retry.h"

namespace muster {
namespace {

using core::Attempt;
using core::Client;
using core::Nothing;
using core::Reply;
using Members = std::vector<MemberInfo>;
using Statuses = std::vector<EndpointStatus>;

absl::Status CheckOptions(const EtcdOptions& options) {
  if (options.receipt_prefix.find_first_not_of("./") == std::string::npos) {
    return absl::InvalidArgumentError("receipt_prefix " + core::Quote(options.receipt_prefix) +
                                      " would hide ordinary keys");
  }
  if (options.user.empty() && !options.password.empty()) {
    return absl::InvalidArgumentError("a password was given without a user");
  }
  if (options.max_request_bytes == 0) return absl::InvalidArgumentError("max_request_bytes is 0");
  if (options.follow_members < Duration::zero()) {
    return absl::InvalidArgumentError("follow_members is negative");
  }
  absl::Status status = etcd::CheckChannelArguments(options.channel_arguments);
  status.Update(core::CheckPolicy(options.retry));
  return status;
}

// By default they stay out of the URL's directory, where other programs would see them.
std::vector<std::string> ReceiptPrefixes(const core::View& view, const std::string& chosen) {
  const std::string inside = view.ToStore(chosen);
  if (chosen != etcd::kReceiptDirectory || inside == chosen) return {inside};
  return {chosen, inside};
}

absl::Status CheckRevision(Revision revision) {
  if (revision > 0) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("revision ", revision, " is not positive"));
}

auto ListAtRequest(const KeyRange& range, Revision revision, const ListOptions& options) {
  return [&range, revision, &options](const Client& client, Done<ListResult> done) {
    if (revision > 0) return core::ListRequest(range, revision, options)(client, std::move(done));
    return client.loop().Soon(
        [revision, done = std::move(done)]() mutable { std::move(done)(CheckRevision(revision)); });
  };
}

auto CompactRequest(Revision revision, const CallOptions& options) {
  return [revision, &options](const Client& client, Done<Nothing> done) {
    return core::Repeat<Nothing>(
        client, options, absl::StrCat("Compact to revision ", revision),
        [&backend = etcd::BackendOf(client.connection()), revision](const Attempt& attempt, bool,
                                                                    Reply<Nothing> reply) {
          return backend.Compact(revision, attempt, std::move(reply));
        },
        std::move(done), CheckRevision(revision));
  };
}

auto MembersRequest(const CallOptions& options) {
  return [&options](const Client& client, Done<Members> done) {
    return core::Repeat<Members>(
        client, options, "Members",
        [&rpc = etcd::BackendOf(client.connection()).rpc()](const Attempt& attempt, bool,
                                                            Reply<Members> reply) {
          return etcd::ListMembers(rpc, attempt, std::move(reply));
        },
        std::move(done));
  };
}

auto HealthRequest(const CallOptions& options) {
  return [&options](const Client& client, Done<Statuses> done) {
    // The time limit goes to each endpoint, so that the answers that did come are kept.
    CallOptions unlimited = options;
    unlimited.timeout = kForever;
    return core::Repeat<Statuses>(
        client, unlimited, "Health",
        [&rpc = etcd::BackendOf(client.connection()).rpc(),
         limit = options.timeout.value_or(kForever)](const Attempt& attempt, bool,
                                                     Reply<Statuses> reply) {
          return etcd::CheckHealth(rpc, std::min(limit, attempt.timeout), std::move(reply));
        },
        std::move(done));
  };
}

}  // namespace

absl::StatusOr<RetryingEtcdClient> RetryingEtcdClient::Create(EtcdOptions options) {
  auto parsed = etcd::ParseEndpoints(options.endpoints, options.tls.has_value());
  if (!parsed.ok()) return parsed.status();
  if (absl::Status status = CheckOptions(options); !status.ok()) return status;

  core::View view = core::View().WithUrlDirectory(parsed->directory);
  etcd::Settings settings{
      .dialling = {.endpoints = parsed->endpoints, .arguments = options.channel_arguments},
      .credentials = {std::move(options.user), std::move(options.password)},
      .follow_members = options.follow_members,
      .receipt_prefixes = ReceiptPrefixes(view, options.receipt_prefix),
      .max_request_bytes = options.max_request_bytes,
      .batch_puts = options.batch_puts};
  if (std::any_of(parsed->endpoints.begin(), parsed->endpoints.end(),
                  [](const etcd::Endpoint& endpoint) { return endpoint.tls; })) {
    auto tls = etcd::LoadTls(options.tls.value_or(TlsOptions()));
    if (!tls.ok()) return tls.status();
    settings.dialling.tls = *std::move(tls);
  }

  auto started = etcd::StartLoop();
  if (!started.ok()) return started.status();
  auto connection = core::Connection::Create(
      std::move(started->loop),
      std::make_unique<etcd::EtcdBackend>(*started->queue, std::move(settings)));
  return RetryingEtcdClient(
      core::Access::MakeStore(std::move(connection), std::move(view), options.retry));
}

RetryingEtcdClient::RetryingEtcdClient(const Store& store) : Store(store) {}

RetryingEtcdClient RetryingEtcdClient::WithPrefix(std::string_view prefix) const {
  return RetryingEtcdClient(Store::WithPrefix(prefix));
}

RetryingEtcdClient RetryingEtcdClient::WithDirectory(std::string_view directory) const {
  return RetryingEtcdClient(Store::WithDirectory(directory));
}

RetryingEtcdClient RetryingEtcdClient::WithRetry(const RetryPolicy& policy) const {
  return RetryingEtcdClient(Store::WithRetry(policy));
}

absl::StatusOr<ListResult> RetryingEtcdClient::ListAt(const KeyRange& range, Revision revision,
                                                      const ListOptions& options) const {
  return core::Block<ListResult>(*this, ListAtRequest(range, revision, options));
}

void RetryingEtcdClient::ListAtAsync(const KeyRange& range, Revision revision,
                                     const ListOptions& options, Done<ListResult> done) const {
  core::Spawn<ListResult>(*this, ListAtRequest(range, revision, options), std::move(done));
}

absl::Status RetryingEtcdClient::Compact(Revision revision, const CallOptions& options) const {
  return core::Block<Nothing>(*this, CompactRequest(revision, options)).status();
}

void RetryingEtcdClient::CompactAsync(Revision revision, const CallOptions& options,
                                      StatusDone done) const {
  core::Spawn<Nothing>(*this, CompactRequest(revision, options),
                       core::IgnoringValue(std::move(done)));
}

absl::StatusOr<std::vector<MemberInfo>> RetryingEtcdClient::Members(
    const CallOptions& options) const {
  return core::Block<std::vector<MemberInfo>>(*this, MembersRequest(options));
}

void RetryingEtcdClient::MembersAsync(const CallOptions& options,
                                      Done<std::vector<MemberInfo>> done) const {
  core::Spawn<std::vector<MemberInfo>>(*this, MembersRequest(options), std::move(done));
}

absl::StatusOr<Statuses> RetryingEtcdClient::Health(const CallOptions& options) const {
  return core::Block<Statuses>(*this, HealthRequest(options));
}

void RetryingEtcdClient::HealthAsync(const CallOptions& options, Done<Statuses> done) const {
  core::Spawn<Statuses>(*this, HealthRequest(options), std::move(done));
}

}  // namespace muster
