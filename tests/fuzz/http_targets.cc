// What the embedded master and its clients read from the network.
#include <array>
#include <memory>
#include <optional>

#include "embedded/codec.h"
#include "embedded/paddle_routes.h"
#include "embedded/store_routes.h"
#include "embedded/torch_keys.h"
#include "http/message.h"
#include "io/loop.h"
#include "target.h"

namespace muster::fuzz {
namespace {

using namespace embedded;
using namespace http;

bool HttpHead(std::string_view input) {
  const std::optional<std::size_t> size = HeadSize(input);
  if (!size) return false;
  MUSTER_PROPERTY(*size <= std::min(input.size(), kMaxHeadBytes));
  // It does not matter how the bytes are split into packets.
  MUSTER_PROPERTY(HeadSize(input.substr(0, *size)) == size &&
                  !HeadSize(input.substr(0, *size - 1)));
  const absl::StatusOr<Head> head = ParseHead(input.substr(0, *size));
  if (!head.ok()) {
    MUSTER_PROPERTY(!Mentions(head.status(), "Bearer"));
    return Refused(head.status());
  }
  std::string written = head->first + " " + head->second + " " + head->third + "\r\n";
  for (const auto& [name, value] : head->fields) written += name + ": " + value + "\r\n";
  MUSTER_PROPERTY(std::count(written.begin(), written.end(), '\r') == std::ssize(head->fields) + 1);
  const absl::StatusOr<Head> again = ParseHead(written + "\r\n");
  MUSTER_PROPERTY(again.ok() && again->second == head->second && again->fields == head->fields);
  MUSTER_PROPERTY(again->body_bytes == head->body_bytes);
  MUSTER_PROPERTY(head->body_bytes == 0 || !head->Field("content-length").empty());
  return true;
}

template <class... Messages>
std::string Encoded(const Messages&... messages) {
  std::string bytes;
  (Encode(messages, bytes), ...);
  return bytes;
}

// Whether all of `bytes` is one such message, which then survives being written and read.
template <class Message>
bool IsWhole(std::string_view bytes) {
  Message message;
  if (!Decode(bytes, message) || !bytes.empty()) return false;
  const std::string written = Encoded(message);
  std::string_view rest = written;
  Message again;
  MUSTER_PROPERTY(Decode(rest, again) && rest.empty() && Encoded(again) == written);
  return true;
}

struct Route {
  std::string_view name;
  bool (*is_call)(std::string_view);
  bool (*is_answer)(std::string_view);
};

template <class Call>
constexpr Route kRouteOf = {Call::kRoute, IsWhole<Call>, IsWhole<typename Call::Answer>};

constexpr std::array kRoutes = {kRouteOf<ReadCall>,       kRouteOf<CommitCall>, kRouteOf<GrantCall>,
                                kRouteOf<RefreshCall>,    kRouteOf<RevokeCall>, kRouteOf<LeaveCall>,
                                kRouteOf<TimeToLiveCall>, kRouteOf<PollCall>};
constexpr std::array kPaddleMethods = {"GET", "PUT", "DELETE"};

bool HttpReply(std::string_view input) {
  const absl::Status refusal = FromRefusal(kBadRequest, input);
  MUSTER_PROPERTY(IsPrintable(std::string(refusal.message())));
  const Route& route = kRoutes[TakeByte(input) % kRoutes.size()];
  return route.is_answer(input);
}

// A master's routes without its sockets. It lives on the loop.
class Server {
 public:
  explicit Server(core::Loop& loop)
      : engine_(loop, {.history_bytes = 1 << 10, .max_bytes = 1 << 12}),
        users_(loop, engine_, ""),
        marker_(loop, *ParseNumeric({"127.0.0.1", 0})),
        store_(router_, loop, engine_, users_, marker_),
        paddle_(router_, loop, engine_, users_) {}

  void Call(const Route& route, std::string_view body) {
    const bool valid = route.is_call(body);
    const Request request{.head = {"POST", std::string(kRoutePrefix).append(route.name)},
                          .body = Encoded(CallHeader{.client = 1}).append(body)};
    ++unanswered;
    calls_.push_back(router_.Handle(request, [this, &route, valid](const Response& response) {
      --unanswered;
      refused |= response.code != kOk;
      MUSTER_PROPERTY(valid || response.code == kBadRequest);
      if (response.code != kOk) {
        MUSTER_PROPERTY(IsPrintable(response.body.substr(0, response.body.size() - 1)));
        return;
      }
      std::string_view answer = response.body;
      AnswerHeader header;
      MUSTER_PROPERTY(Decode(answer, header) && route.is_answer(answer));
    }));
  }

  void CallPaddle(const char* method, std::string_view body) {
    const std::string key = "/" + std::string(TakePiece(body));
    const Request request{.head = {method, key}, .body = std::string(body)};
    calls_.push_back(router_.Handle(request, [this](const Response& response) {
      refused |= response.code != kOk;
      MUSTER_PROPERTY(response.code != kOk || IsPrintable(response.body));
    }));
  }

  int unanswered = 0;
  bool refused = false;

 private:
  Router router_;
  memory::Engine engine_;
  Users users_;
  LeaseMarker marker_;
  StoreRoutes store_;
  PaddleRoutes paddle_;
  std::vector<core::Pending> calls_;
};

// Requests, each a byte for its route and a piece for its body, a second apart.
bool HttpCalls(std::string_view input) {
  static const auto& loop = *new std::shared_ptr(core::Loop::CreateManual(1));
  std::optional<Server> server;
  loop->Run([&] { server.emplace(*loop); });
  while (!input.empty()) {
    const std::size_t which = TakeByte(input) % (kRoutes.size() + kPaddleMethods.size());
    loop->Run([&] {
      if (which < kRoutes.size()) return server->Call(kRoutes[which], TakePiece(input));
      server->CallPaddle(kPaddleMethods[which - kRoutes.size()], TakePiece(input));
    });
    loop->Advance(std::chrono::seconds(1));
  }
  loop->Advance(std::chrono::minutes(1));
  const int unanswered = server->unanswered;
  const bool refused = server->refused;
  loop->Run([&] { server.reset(); });
  MUSTER_PROPERTY(unanswered == 0);
  return !refused;
}

// One connection to the workers' store, whose bytes arrive one by one.
bool TorchCalls(std::string_view input) {
  struct Deaf final : TorchKeys::Client {
    void Send(const std::vector<TorchKeys::Bytes>& /*reply*/) override {}
  } client;
  TorchKeys keys;
  absl::StatusOr<std::size_t> used = 0;
  for (std::size_t arrived = 1; used.ok() && arrived <= input.size(); ++arrived) {
    used = keys.Run(client, input.substr(0, arrived));
    if (used.value_or(0) == 0) continue;
    MUSTER_PROPERTY(*used == arrived);
    input.remove_prefix(std::exchange(arrived, 0));
  }
  keys.Forget(client);
  MUSTER_PROPERTY(keys.bytes() < std::size_t{1} << 30);  // The count has not gone below zero.
  return used.ok() ? input.empty() : Refused(used.status());
}

template <class Call>
char ByteFor() {
  const auto named = [](const Route& route) { return route.name == Call::kRoute; };
  return static_cast<char>(std::find_if(kRoutes.begin(), kRoutes.end(), named) - kRoutes.begin());
}

template <class... Calls>
std::string Requests(const Calls&... calls) {
  return ((ByteFor<Calls>() + Piece(Encoded(calls))) + ...);
}

std::string PaddleRequest(int method, const std::string& key, const std::string& value) {
  return static_cast<char>(kRoutes.size() + method) + Piece(Piece(key) + value);
}

}  // namespace

std::vector<Target> HttpTargets() {
  const Lease lease{LeaseId{3}, std::chrono::seconds(9)};
  const KeyValue kv{"key", "value", 1, 2, 3, lease.id};
  const Txn txn{.when = {Condition::Absent("a")},
                .then = {Op::Put("a", "b", lease.id), Op::Read(KeyRange::Between("a", "c"))},
                .otherwise = {Op::Delete(KeyRange::Prefix("a"))}};
  const PollCall poll{{{KeyRange::Key("a"), 1}, {KeyRange::From("")}}, Duration(5'000)};
  const std::string one("\1\0\0\0\0\0\0\0", 8), key = one + "k";
  const std::string greeting("\0\xce\xf7\x85\x3c", 5);
  return {
      {"torch_calls",
       TorchCalls,
       {greeting + "\6" + one + key + "\4" + key + one + "\16" + key + key + "\22" + key + one,
        "\3" + key + one + "\2" + key}},
      {"http_head",
       HttpHead,
       {"PUT /k HTTP/1.1\r\nAuthorization: Bearer t\r\nContent-Length: 2\r\n\r\nab",
        "\nHTTP/1.0 200 OK\nServer:\tmuster\n\n"}},
      {"http_calls",
       HttpCalls,
       {Requests(GrantCall{lease}, poll, CommitCall{.txn = txn, .write = 5},
                 ReadCall{KeyRange::From(""), {.limit = 1}}, RefreshCall{lease.id},
                 TimeToLiveCall{lease.id, true}, RevokeCall{lease.id}, poll, LeaveCall{}),
        PaddleRequest(1, "j/info/a", "\"\xc3\xa9\n") + PaddleRequest(0, "j", "") +
            PaddleRequest(2, "j/info/a", "")}},
      {"http_reply",
       HttpReply,
       {ByteFor<ReadCall>() + Encoded(ListResult{.kvs = {kv}}),
        ByteFor<CommitCall>() + Encoded(TxnResult{.results = {{.kvs = {kv}}}}),
        ByteFor<TimeToLiveCall>() + Encoded(LeaseInfo{.lease = lease, .keys = {"a"}}),
        ByteFor<PollCall>() + Encoded(PollAnswer{4, {{.events = {{.kv = kv}}}}})}},
  };
}

}  // namespace muster::fuzz
