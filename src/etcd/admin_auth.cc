// EtcdAdmin's calls about authentication, users and roles.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "etcd/admin_call.h"
#include "etcd/classify.h"
#include "etcd/translate.h"
#include "muster/etcd_admin.h"

namespace muster {
namespace {

using etcd::AdminCall;
using Names = std::vector<std::string>;

std::string AboutName(const char* call, std::string_view name) {
  return absl::StrCat(call, " ", core::Quote(name));
}

wire::NameRequest NameRequest(std::string_view name, std::string_view argument = "") {
  wire::NameRequest request;
  request.set_name(std::string(name));
  request.set_argument(std::string(argument));
  return request;
}

// etcd's refusal of an empty name reads like its demand for a login.
absl::Status CheckLogin(std::string_view user, std::optional<std::string_view> password) {
  if (user.empty()) return absl::InvalidArgumentError("the name is empty");
  if (password == "") return absl::InvalidArgumentError("the password is empty");
  return absl::OkStatus();
}

absl::StatusOr<Names> ReadNames(const AdminCall& call, const char* method, std::string_view of) {
  const auto reply = call.Read<wire::NamesResponse>(method, NameRequest(of));
  if (!reply.ok()) return reply.status();
  return Names(reply->names().begin(), reply->names().end());
}

// Puts `name` into the list that `list` reads, or takes it out.
absl::Status SetListed(const AdminCall& call, absl::FunctionRef<absl::StatusOr<Names>()> list,
                       std::string_view name, bool listed, const absl::Status& if_done_before,
                       const char* method, const wire::NameRequest& request) {
  return call.Change(
      [&]() -> absl::StatusOr<bool> {
        const absl::StatusOr<Names> names = list();
        if (!names.ok()) return names.status();
        return listed == (std::count(names->begin(), names->end(), name) > 0);
      },
      if_done_before, [&] { return call.WriteOnce(method, request).status(); });
}

absl::Status SetAuth(const EtcdAdmin& admin, const AdminCall& call, bool on, const char* method) {
  return call.Change(
      [&] {
        const absl::StatusOr<bool> enabled = admin.IsAuthEnabled(call.Left());
        return enabled.ok() ? *enabled == on : enabled;
      },
      absl::OkStatus(), [&] { return call.WriteOnce(method, wire::EmptyRequest()).status(); });
}

// To etcd, "\0" is the lowest key, and as an end it is no end.
KeyRange KeysOf(const wire::Permission& permission) {
  const std::string zero(1, '\0');
  if (permission.range_end().empty()) return KeyRange::Key(permission.key());
  const std::string first = permission.key() == zero ? "" : permission.key();
  return permission.range_end() == zero ? KeyRange::From(first)
                                        : KeyRange::Between(first, permission.range_end());
}

wire::Permission ToWire(const EtcdPermission& permission) {
  wire::Permission sent;
  etcd::SetRange(permission.keys, sent);
  sent.set_type(static_cast<int>(permission.access));
  return sent;
}

absl::StatusOr<wire::RoleGetResponse> ReadRole(const Store& store, std::string_view role,
                                               const CallOptions& options) {
  return AdminCall(store, AboutName("PermissionsOf", role), options)
      .Read<wire::RoleGetResponse>("/etcdserverpb.Auth/RoleGet", NameRequest(role));
}

// Whether the role has `wanted`, and nothing else for those keys.
absl::StatusOr<bool> HasExactly(const wire::RoleGetResponse& role, const wire::Permission& wanted) {
  int same_start = 0, same_keys = 0, same_access = 0;
  for (const wire::Permission& granted : role.permissions()) {
    same_start += granted.key() == wanted.key() ? 1 : 0;
    if (KeysOf(granted) != KeysOf(wanted)) continue;
    ++same_keys;
    same_access += granted.type() == wanted.type() ? 1 : 0;
  }
  // etcd looks only at the first range with that start for one to replace.
  if (same_keys > same_access && same_start != 1) {
    return absl::FailedPreconditionError(
        "etcd may keep the old access to those keys beside the new one; revoke it first");
  }
  return same_access > 0;
}

}  // namespace

// etcd 3.4 has no request for this, but it refuses a login in two different ways.
absl::StatusOr<bool> EtcdAdmin::IsAuthEnabled(const CallOptions& options) const {
  using Response = wire::AuthenticateResponse;
  const auto nobody = std::make_shared<wire::AuthenticateRequest>();
  nobody->set_name("muster asks if authentication is on");  // For etcd's log.
  return AdminCall(client_, "IsAuthEnabled", options)
      .Repeat<bool>(
          [&](etcd::RpcClient& rpc, const core::Attempt& attempt, core::Reply<bool> reply) {
            return rpc.Call<Response>(
                {.method = etcd::Method::kAuthenticate,
                 .request = nobody,
                 .attempt = attempt,
                 .anonymous = true},
                [reply = std::move(reply)](core::Outcome<Response> outcome) mutable {
                  auto* failure = std::get_if<core::Failure>(&outcome);
                  const etcd::Fault fault =
                      failure ? etcd::Classify(failure->status) : etcd::Fault::kBadLogin;
                  if (fault == etcd::Fault::kBadLogin) return std::move(reply)(true);
                  if (fault == etcd::Fault::kLoginOff) return std::move(reply)(false);
                  std::move(reply)(std::move(*failure));
                });
          });
}

absl::Status EtcdAdmin::EnableAuth(const CallOptions& options) const {
  return SetAuth(*this, AdminCall(client_, "EnableAuth", options), true,
                 "/etcdserverpb.Auth/AuthEnable");
}

absl::Status EtcdAdmin::DisableAuth(const CallOptions& options) const {
  return SetAuth(*this, AdminCall(client_, "DisableAuth", options), false,
                 "/etcdserverpb.Auth/AuthDisable");
}

absl::StatusOr<Names> EtcdAdmin::ListUsers(const CallOptions& options) const {
  return ReadNames(AdminCall(client_, "ListUsers", options), "/etcdserverpb.Auth/UserList", "");
}

absl::StatusOr<Names> EtcdAdmin::RolesOf(std::string_view user, const CallOptions& options) const {
  return ReadNames(AdminCall(client_, AboutName("RolesOf", user), options),
                   "/etcdserverpb.Auth/UserGet", user);
}

absl::Status EtcdAdmin::AddUser(std::string_view user, std::optional<std::string_view> password,
                                const CallOptions& options) const {
  const AdminCall call(client_, AboutName("AddUser", user), options);
  if (absl::Status valid = CheckLogin(user, password); !valid.ok()) return call.Refuse(valid);
  wire::UserAddRequest request;
  request.set_name(std::string(user));
  request.set_password(std::string(password.value_or("")));
  request.mutable_options()->set_no_password(!password);
  return call.WriteOnce("/etcdserverpb.Auth/UserAdd", request).status();
}

absl::Status EtcdAdmin::ChangePassword(std::string_view user, std::string_view password,
                                       const CallOptions& options) const {
  const AdminCall call(client_, AboutName("ChangePassword of", user), options);
  if (absl::Status valid = CheckLogin(user, password); !valid.ok()) return call.Refuse(valid);
  return call.WriteOnce("/etcdserverpb.Auth/UserChangePassword", NameRequest(user, password))
      .status();
}

absl::Status EtcdAdmin::DeleteUser(std::string_view user, const CallOptions& options) const {
  const AdminCall call(client_, AboutName("DeleteUser", user), options);
  return SetListed(
      call, [&] { return ListUsers(call.Left()); }, user, /*listed=*/false,
      absl::NotFoundError("there is no such user"), "/etcdserverpb.Auth/UserDelete",
      NameRequest(user));
}

absl::Status EtcdAdmin::GrantRole(std::string_view user, std::string_view role,
                                  const CallOptions& options) const {
  const AdminCall call(client_, AboutName("GrantRole", role), options);
  return SetListed(
      call, [&] { return RolesOf(user, call.Left()); }, role, /*listed=*/true, absl::OkStatus(),
      "/etcdserverpb.Auth/UserGrantRole", NameRequest(user, role));
}

absl::Status EtcdAdmin::RevokeRole(std::string_view user, std::string_view role,
                                   const CallOptions& options) const {
  const AdminCall call(client_, AboutName("RevokeRole", role), options);
  return SetListed(
      call, [&] { return RolesOf(user, call.Left()); }, role, /*listed=*/false,
      absl::NotFoundError(core::Quote(user) + " does not have it"),
      "/etcdserverpb.Auth/UserRevokeRole", NameRequest(user, role));
}

absl::StatusOr<Names> EtcdAdmin::ListRoles(const CallOptions& options) const {
  return ReadNames(AdminCall(client_, "ListRoles", options), "/etcdserverpb.Auth/RoleList", "");
}

absl::StatusOr<std::vector<EtcdPermission>> EtcdAdmin::PermissionsOf(
    std::string_view role, const CallOptions& options) const {
  const auto reply = ReadRole(client_, role, options);
  if (!reply.ok()) return reply.status();
  std::vector<EtcdPermission> permissions;
  for (const wire::Permission& granted : reply->permissions()) {
    permissions.push_back({KeysOf(granted), static_cast<EtcdPermission::Access>(granted.type())});
  }
  return permissions;
}

absl::Status EtcdAdmin::AddRole(std::string_view role, const CallOptions& options) const {
  const AdminCall call(client_, AboutName("AddRole", role), options);
  return SetListed(
      call, [&] { return ListRoles(call.Left()); }, role, /*listed=*/true,
      absl::AlreadyExistsError("it exists already"), "/etcdserverpb.Auth/RoleAdd",
      NameRequest(role));
}

absl::Status EtcdAdmin::DeleteRole(std::string_view role, const CallOptions& options) const {
  const AdminCall call(client_, AboutName("DeleteRole", role), options);
  return SetListed(
      call, [&] { return ListRoles(call.Left()); }, role, /*listed=*/false,
      absl::NotFoundError("there is no such role"), "/etcdserverpb.Auth/RoleDelete",
      NameRequest(role));
}

absl::Status EtcdAdmin::GrantPermission(std::string_view role, const EtcdPermission& permission,
                                        const CallOptions& options) const {
  const AdminCall call(client_, AboutName("GrantPermission to", role), options);
  if (core::IsEmpty(permission.keys) || permission.keys == KeyRange::Key("")) {
    return call.Refuse(absl::InvalidArgumentError("the range holds no key"));
  }
  wire::RoleGrantPermissionRequest request;
  request.set_role(std::string(role));
  *request.mutable_permission() = ToWire(permission);
  return call.Change(
      [&]() -> absl::StatusOr<bool> {
        const auto now = ReadRole(client_, role, call.Left());
        return now.ok() ? HasExactly(*now, request.permission()) : now.status();
      },
      absl::OkStatus(),
      [&] { return call.WriteOnce("/etcdserverpb.Auth/RoleGrantPermission", request).status(); });
}

absl::Status EtcdAdmin::RevokePermission(std::string_view role, const KeyRange& keys,
                                         const CallOptions& options) const {
  const AdminCall call(client_, AboutName("RevokePermission of", role), options);
  wire::RoleRevokePermissionRequest request;
  request.set_role(std::string(role));
  return call.Change(
      [&, wanted = KeysOf(ToWire({keys}))]() -> absl::StatusOr<bool> {
        const auto now = ReadRole(client_, role, call.Left());
        if (!now.ok()) return now.status();
        for (const wire::Permission& granted : now->permissions()) {
          if (KeysOf(granted) != wanted) continue;
          // As it was spelled, perhaps by another client.
          request.set_key(granted.key());
          request.set_range_end(granted.range_end());
          return false;
        }
        return true;
      },
      absl::NotFoundError("it has none for exactly " + core::Describe(keys)),
      [&] { return call.WriteOnce("/etcdserverpb.Auth/RoleRevokePermission", request).status(); });
}

}  // namespace muster
