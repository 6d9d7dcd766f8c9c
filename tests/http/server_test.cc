// The master as any HTTP client sees it.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <optional>
#include <random>
#include <thread>
#include <vector>

#include "embedded/codec.h"
#include "embedded/paddle_routes.h"
#include "muster/connect.h"
#include "muster/http_server.h"
#include "muster/session.h"
#include "raw_client.h"
#include "support/port.h"

namespace muster::test {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

HttpStoreServer Serve(HttpServerOptions options = {}) {
  options.listen = "127.0.0.1:0";
  return HttpStoreServer::Start(options).value();
}

TEST(PaddleRoutes, KeepRawKeysAndValuesInTheOrderOfFirstInsertion) {
  const HttpStoreServer server = Serve();
  const std::string url = server.url();
  EXPECT_EQ(Ask(url, "GET /job"), "404 ");
  EXPECT_EQ(Ask(url, "POST /job/z%20?x=1", "first"), "200 ");
  EXPECT_EQ(Ask(url, "PUT /job/a", "\"caf\xc3\xa9\"\n\xf0\x9f\x98\x80"), "200 ");
  EXPECT_EQ(Ask(url, "PUT /job/z%20?x=1", ""), "200 ");
  EXPECT_EQ(Ask(url, "GET /jo"),
            R"(200 {"/job/z%20?x=1": "", "/job/a": "\"caf\u00e9\"\n\ud83d\ude00"})");
  EXPECT_THAT(Ask(url, "PUT /job/a", "\xff"), AllOf(StartsWith("400 "), HasSubstr("UTF-8")));
  EXPECT_EQ(Ask(url, "DELETE /job"), "404 ");
  EXPECT_EQ(Ask(url, "DELETE /job/a"), "200 ");
  EXPECT_THAT(Ask(url, "DELETE /healthy"), StartsWith("403 "));
  EXPECT_EQ(Ask(url, "GET /"), R"(200 {"/healthy": "ok", "/job/z%20?x=1": ""})");
  EXPECT_EQ(Ask(url, "HEAD /"), "200 ");
  EXPECT_THAT(Exchange(url, "GET /healthy HTTP/1.0\r\n\r\n"),
              AllOf(HasSubstr("\r\nServer: muster\r\n"),
                    HasSubstr("Content-Type: application/json; charset=utf8\r\n"),
                    EndsWith(R"({"/healthy": "ok"})")));
}

TEST(PaddleRoutes, DropAllOfAJobsEntriesOnceOneIsOld) {
  const auto loop = core::Loop::CreateManual(1);
  memory::Engine engine(*loop, {});
  std::optional<embedded::Users> users;
  loop->Run([&] { users.emplace(*loop, engine, ""); });
  http::Router router;
  embedded::PaddleRoutes routes(router, *loop, engine, *users);
  const auto ask = [&](const char* method, const char* target) {
    int code = 0;
    router.Handle({.head = {method, target}}, [&](const auto& reply) { code = reply.code; })
        .Cancel();
    return code;
  };
  for (const char* key : {"/j/info/a/-1", "/live/info/a/-1", "/j/note"}) ask("PUT", key);
  loop->Advance(4min);
  for (const char* key : {"/j/info/b/-1", "/live/info/a/-1"}) ask("PUT", key);
  EXPECT_EQ(ask("GET", "/j/info/a"), 200);
  loop->Advance(1min);
  EXPECT_EQ(ask("GET", "/j/info"), 404);
  for (const char* key : {"/live/info", "/j/note", "/healthy"}) EXPECT_EQ(ask("GET", key), 200);
  loop->Run([&] { users.reset(); });
}

TEST(FrozenMaster, GivesALeaseOneMoreChance) {
  const auto loop = core::Loop::Create();
  std::optional<memory::Engine> engine;
  const Lease lease{LeaseId{7}, 1s};
  bool survived = false;
  core::Pending look;
  loop->Run([&] {
    engine.emplace(*loop, MemoryStoreOptions{});
    EXPECT_TRUE(engine->Grant(lease).ok());
    look = loop->After(lease.ttl, [&] { survived = engine->HasLease(lease.id); });
    std::this_thread::sleep_for(2'100ms);  // The freeze.
  });
  EXPECT_TRUE(survived);
  EXPECT_TRUE(Eventually([&] {
    bool gone = false;
    loop->Run([&] { gone = !engine->HasLease(lease.id); });
    return gone;
  }));
  loop->Run([&] {
    look.Cancel();
    engine.reset();
  });
}

TEST(PaddleRoutes, HaveTheirOwnKeysAndShareTheStoresLimit) {
  const HttpStoreServer server = Serve({.store = {.max_bytes = 10'000}});
  const Store store = Connect(server.url()).value();
  ASSERT_TRUE(store.Put("/ours", std::string(6'000, 'x')).ok());
  EXPECT_EQ(Ask(server.url(), "PUT /theirs", "v"), "200 ");
  EXPECT_EQ(Ask(server.url(), "GET /ours"), "404 ");
  EXPECT_EQ(store.GetPrefix("").value().count, 1);
  EXPECT_THAT(Ask(server.url(), "PUT /theirs", std::string(6'000, 'x')),
              AllOf(StartsWith("507 "), HasSubstr("10000 bytes")));
  EXPECT_EQ(Ask(server.url(), "GET /theirs"), R"(200 {"/theirs": "v"})");
  EXPECT_TRUE(absl::IsResourceExhausted(store.Put("/more", std::string(6'000, 'x')).status()));
}

TEST(Server, ATokenGuardsEveryRouteButTheHealthCheck) {
  const HttpStoreServer server = Serve({.token = "s3cret"});
  const std::string url = server.url();
  EXPECT_EQ(Ask(url, "PUT /healthy/x", "v", "authorization: bearer s3cret\r\n"), "200 ");
  EXPECT_EQ(Ask(url, "GET /healthy"), R"(200 {"/healthy": "ok"})");
  for (const char* request : {"GET /", "GET /health", "GET /healthy/x", "PUT /healthy", "DELETE /a",
                              "POST /.muster/v1/read", "PATCH /a"}) {
    for (const char* fields :
         {"", "Authorization: Bearer s3cre\r\n", "Authorization: s3cret\r\n"}) {
      EXPECT_THAT(Ask(url, request, "", fields),
                  AllOf(StartsWith("401 "), HasSubstr("MUSTER_TOKEN"), Not(HasSubstr("s3c"))));
    }
  }
  EXPECT_THAT(Exchange(url, "PUT /a HTTP/1.1\r\nContent-Length: 1000\r\n\r\n"), HasSubstr(" 401 "))
      << "it is refused before its body is read";

  EXPECT_TRUE(Connect(url, {.token = "s3cret"})->Put("k", "v").ok());
  const Store wrong = Connect(url, {.token = "guess"}).value();
  const absl::Status denied = wrong.Put("k", std::string(1 << 20, 'x')).status();
  EXPECT_TRUE(absl::IsUnauthenticated(denied) && !IsOutcomeUnknown(denied)) << denied;
  EXPECT_TRUE(absl::IsUnauthenticated(wrong.Watch(KeyRange::Key("k")).Next().status()));
  EXPECT_THAT(Connect(url, {.token = "s3c\r\nX: y"}).status().ToString(),
              AllOf(HasSubstr("visible ASCII"), Not(HasSubstr("s3c"))));
}

TEST(Server, TakesTheTargetThatAProxySends) {
  const HttpStoreServer server = Serve({.token = "t"});
  const std::string token = "Authorization: Bearer t\r\n";
  EXPECT_EQ(Ask(server.url(), "GET http://host/healthy"), R"(200 {"/healthy": "ok"})");
  EXPECT_EQ(Ask(server.url(), "PUT HTTP://host:1/k", "v", token), "200 ");
  EXPECT_THAT(Ask(server.url(), "GET http://host", "", token), HasSubstr(R"("/k": "v")"));
  EXPECT_THAT(Ask(server.url(), "GET http://healthy"), StartsWith("401 "));
}

TEST(Server, BadRequestsGetClearRefusals) {
  const HttpStoreServer server = Serve();
  const std::string put = "PUT /k HTTP/1.1\r\n";
  const std::tuple<std::string, std::string, std::string> cases[] = {
      {"hello\r\n\r\n", "400", "not HTTP"},
      {"GET /a b HTTP/1.1\r\n\r\n", "400", "not HTTP"},
      {"GET k HTTP/1.1\r\n\r\n", "400", "begin with /"},
      {"\x16\x03\x01", "400", "no TLS"},
      {"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "505", "muster master"},
      {put + "no colon\r\n\r\n", "400", "Name: value"},
      {put + "Content-Length: -1\r\n\r\n", "400", "Content-Length"},
      {put + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", "400", "Content-Length"},
      {put + "Content-Length: 99999999999999999999999\r\n\r\n", "413", "2097152"},
      {put + "Content-Length: 2097153\r\n\r\n" + std::string(2097153, 'x'), "413", "2097152"},
      {put + "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n", "411", "Content-Length"},
      {put + "X: " + std::string(20'000, 'x'), "431", "16384"},
      {"PATCH /k HTTP/1.0\r\n\r\n", "405", "use DELETE, GET, POST, PUT"},
      {"POST /.muster/v2/read HTTP/1.0\r\n\r\n", "404", "version 1"},
      {"POST /.muster/v1/read HTTP/1.0\r\nContent-Length: 1\r\n\r\n[", "400", "not a call"}};
  for (const auto& [request, code, why] : cases) {
    EXPECT_THAT(Exchange(server.url(), request),
                AllOf(StartsWith("HTTP/1.1 " + code), HasSubstr(why)))
        << request.substr(0, 60);
  }
  EXPECT_EQ(Ask(server.url(), "GET /k"), "404 ");
  EXPECT_EQ(Ask(server.url(), "PUT /k", std::string(2097152, 'x')), "200 ");
}

TEST(Server, DamagedCallsAreAnsweredOrRefused) {
  const HttpStoreServer server = Serve();
  const auto encoded = [](const auto& call) {
    std::string body;
    embedded::Encode(embedded::CallHeader{.client = 1}, body);
    embedded::Encode(call, body);
    return std::pair("POST /.muster/v1/" + std::string(call.kRoute), body);
  };
  const Txn txn{.when = {Condition::Absent("a")},
                .then = {Op::Put("a", "b"), Op::Read(KeyRange::Between("a", "c"))},
                .otherwise = {Op::Delete(KeyRange::Prefix("a"))}};
  std::mt19937 random(1);
  for (const auto& [route, whole] : {encoded(embedded::CommitCall{.txn = txn, .write = 5}),
                                     encoded(embedded::ReadCall{KeyRange::From("")}),
                                     encoded(embedded::GrantCall{{LeaseId{3}, 5s}})}) {
    ASSERT_THAT(Ask(server.url(), route, whole), StartsWith("200 "));
    for (std::size_t size = 0; size < whole.size(); ++size) {
      EXPECT_THAT(Ask(server.url(), route, whole.substr(0, size)), StartsWith("400 "));
    }
    for (int i = 0; i < 150; ++i) {
      std::string damaged = whole;
      damaged[random() % damaged.size()] = static_cast<char>(random());
      EXPECT_THAT(Ask(server.url(), route, damaged).substr(0, 3),
                  ::testing::MatchesRegex("200|4[0-9][0-9]"));
    }
  }
  EXPECT_TRUE(Connect(server.url())->Put("k", "v").ok());
}

TEST(Server, KeepsConnectionsAndAnswersExpectContinue) {
  const HttpStoreServer server = Serve();
  const RawClient client(server.url());
  client.Send("PUT /k HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n");
  EXPECT_EQ(client.Read("\r\n\r\n"), "HTTP/1.1 100 Continue\r\n\r\n");
  client.Send("vGET /k HTTP/1.1\r\n\r\nGET /none HTTP/1.1\r\nConnection: close\r\n\r\n");
  EXPECT_THAT(client.Read(), HasSubstr(R"({"/k": "v"}HTTP/1.1 404)"));
}

TEST(Server, IdleSlowAndDeafClientsStallNobody) {
  const HttpStoreServer server = Serve({.request_timeout = 1s});
  ASSERT_EQ(Ask(server.url(), "PUT /big", std::string(2'000'000, 'x')), "200 ");
  const RawClient idle(server.url());
  const RawClient slow_head(server.url());
  const RawClient slow_body(server.url());
  const RawClient deaf(server.url());
  slow_head.Send("GET /k HT");
  slow_body.Send("PUT /k HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf");
  for (int i = 0; i < 50; ++i) deaf.Send("GET /big HTTP/1.1\r\n\r\n");
  const Store store = Connect(server.url()).value();
  Watcher watcher = store.Watch(KeyRange::Key("k"));
  ASSERT_TRUE(watcher.Next().ok());
  for (const RawClient* client : {&idle, &slow_head, &slow_body}) {
    EXPECT_THAT(client->Read(), AllOf(StartsWith("HTTP/1.1 408"), HasSubstr("within 1s")));
  }
  EXPECT_EQ(Ask(server.url(), "GET /k"), "404 ");
  ASSERT_TRUE(store.Put("k", "v").ok());
  EXPECT_EQ(watcher.Next().value().events.size(), 1) << "a long-poll is not idle";
}

TEST(Server, ListensOnlyWhereItIsTold) {
  const Port port;
  const std::string other = "127.0.0.2:" + std::to_string(port.number());
  const HttpStoreServer server = HttpStoreServer::Start({.listen = other}).value();
  EXPECT_EQ(server.url(), "http://" + other);
  EXPECT_TRUE(HttpGet(other, "/healthy"));
  EXPECT_FALSE(HttpGet(port.address(), "/healthy"));
  EXPECT_TRUE(absl::IsAlreadyExists(HttpStoreServer::Start({.listen = other}).status()));
  for (const char* bad : {"", ":80", "127.0.0.1", "127.0.0.1:65536", "::1:80", "a b:1", "[::1]"}) {
    EXPECT_TRUE(absl::IsInvalidArgument(HttpStoreServer::Start({.listen = bad}).status())) << bad;
  }
}

TEST(Server, RequestsThatAreNoClientsWorkDoNotKeepItAlive) {
  const HttpStoreServer server = Serve({.job = "j"});
  std::string header;
  embedded::Encode(embedded::CallHeader{.client = 1}, header);
  const RawClient kept(server.url());
  kept.Send("GET /healthy HTTP/1.1\r\n\r\n");
  for (const char* request :
       {"GET /unknown", "GET /", "HEAD /h", "PUT /note", "GET /note", "DELETE /a", "PATCH /a",
        "GET /job/info", "GET /.muster/v1/read", "POST /.muster/v1/none", "POST /.muster/v1/read",
        "POST /.muster/v1/poll"}) {
    Ask(server.url(), request, header);
    EXPECT_EQ(server.Drain({.timeout = 0s}), absl::OkStatus()) << request;
  }
  ASSERT_EQ(Ask(server.url(), "PUT /job/info/a/-1", "v"), "200 ");
  EXPECT_THAT(server.Drain({.timeout = 0s}).ToString(), HasSubstr("still has 1 user"));
}

TEST(Server, DrainWaitsForOpenClientsAndForLeases) {
  const HttpStoreServer server = Serve();
  EXPECT_EQ(Ask(server.url(), "GET /healthy").substr(0, 3), "200");
  EXPECT_TRUE(server.Drain({.timeout = 0s}).ok());
  const Store closing = Connect(server.url()).value();
  const Session session = Session::Create(closing, {.ttl = 300s}).value();
  // These vanish without a word, as if they had crashed or been cut off.
  ASSERT_TRUE(Connect(server.url())->GrantLease(std::chrono::days(7)).ok());  // It only keeps data.
  const LeaseId lease = Connect(server.url())->GrantLease(300s).value().id;
  EXPECT_THAT(server.Drain({.timeout = 2200ms}).ToString(), HasSubstr("still has 2 users"));
  ASSERT_TRUE(closing.RevokeLease(lease).ok());
  EXPECT_THAT(server.Drain({.timeout = 0s}).ToString(), HasSubstr("still has 1 user"));
  std::stop_source stop;
  stop.request_stop();
  EXPECT_TRUE(absl::IsCancelled(server.Drain({.stop = stop.get_token()})));
  closing.Close();
  EXPECT_TRUE(server.Drain({.timeout = kPatience}).ok());
}

}  // namespace
}  // namespace muster::test
