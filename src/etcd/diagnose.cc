#include "etcd/diagnose.h"

#include <netdb.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <memory>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/worker.h"
#include "io/host_port.h"

namespace muster::etcd {
namespace {

constexpr Duration kStepLimit{1'000};
constexpr int kSliceMillis = 10;

// gRPC's own words, for the message only. OK where they are not enough.
absl::Status PlainCause(const absl::Status& failure) {
  constexpr std::array<std::pair<const char*, const char*>, 6> kCauses = {{
      {"Connection refused", "connection refused"},
      {"Cannot assign requested address", "the network is unreachable"},
      {"No route to host", "no route to the host"},
      {"Network is unreachable", "the network is unreachable"},
      {"No such file", "there is no such socket"},
      {"timed out", "the connection timed out"},
  }};
  for (const auto& [text, cause] : kCauses) {
    if (absl::StrContains(failure.message(), text)) return absl::UnavailableError(cause);
  }
  return absl::OkStatus();
}

// What is examined, on a thread of its own.
struct Examination {
  Endpoint endpoint{};
  std::string address{};
  TlsMaterial tls{};
  StatusDone done{};
  std::atomic<bool> abandoned{false};
};

// A connection of the diagnosis's own, whose waits end at a deadline or when it is abandoned.
class Socket {
 public:
  explicit Socket(const Examination& of) : abandoned_(of.abandoned) {
    if (of.endpoint.host.empty()) {
      sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
      of.endpoint.path.copy(address.sun_path, sizeof address.sun_path - 1);
      Connect(reinterpret_cast<const sockaddr*>(&address), sizeof address);
    } else if (const auto to = core::LookUp({of.address, of.endpoint.port}, AI_NUMERICHOST);
               to.ok()) {
      Connect((*to)->ai_addr, (*to)->ai_addrlen);
    }
  }

  int fd() const { return fd_.get(); }

  bool Wait(std::int16_t events) const {
    pollfd wanted{.fd = fd(), .events = events, .revents = 0};
    while (!abandoned_ && std::chrono::steady_clock::now() < deadline_) {
      if (poll(&wanted, 1, kSliceMillis) > 0) return true;
    }
    return false;
  }

 private:
  void Connect(const sockaddr* address, socklen_t size) {
    fd_ = core::Fd(socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (!fd_ || connect(fd(), address, size) == 0) return;
    int error = errno;
    socklen_t length = sizeof error;
    if (error == EINPROGRESS && Wait(POLLOUT))
      getsockopt(fd(), SOL_SOCKET, SO_ERROR, &error, &length);
    if (error != 0) fd_ = {};
  }

  const std::atomic<bool>& abandoned_;
  const core::TimePoint deadline_ = std::chrono::steady_clock::now() + kStepLimit;
  core::Fd fd_;
};

// Repeats an OpenSSL call until it has an answer.
template <class Call>
bool Drive(SSL* ssl, const Socket& socket, Call call) {
  for (;;) {
    const int result = call();
    if (result > 0) return true;
    const int need = SSL_get_error(ssl, result);
    if (need != SSL_ERROR_WANT_READ && need != SSL_ERROR_WANT_WRITE) return false;
    if (!socket.Wait(need == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT)) return false;
  }
}

bool ClientCertificateRefused() {
  const int alert = ERR_GET_REASON(ERR_peek_error()) - SSL_AD_REASON_OFFSET;
  return alert == SSL_AD_BAD_CERTIFICATE || alert == SSL_AD_CERTIFICATE_REQUIRED ||
         alert == SSL_AD_UNKNOWN_CA || alert == SSL_AD_CERTIFICATE_EXPIRED ||
         alert == SSL_AD_CERTIFICATE_UNKNOWN || alert == SSL_AD_CERTIFICATE_REVOKED;
}

absl::Status Distrust(std::int64_t verdict, const std::string& name) {
  if (verdict == X509_V_ERR_HOSTNAME_MISMATCH || verdict == X509_V_ERR_IP_ADDRESS_MISMATCH) {
    return absl::UnauthenticatedError(
        absl::StrCat("the server's TLS certificate is not for ", core::Quote(name),
                     "; use a name that it lists, or set the TLS server name"));
  }
  const bool dated =
      verdict == X509_V_ERR_CERT_HAS_EXPIRED || verdict == X509_V_ERR_CERT_NOT_YET_VALID;
  return absl::UnauthenticatedError(absl::StrCat(
      "the server's TLS certificate is not trusted (", X509_verify_cert_error_string(verdict), ")",
      dated ? "" : ": it is not signed by the CA in use; check --cacert or TlsOptions::ca_file"));
}

// OK unless it finds a setting that is wrong.
absl::Status TryTls(const Examination& of) {
  const Endpoint& endpoint = of.endpoint;
  const TlsMaterial& tls = of.tls;
  const Socket socket(of);
  if (socket.fd() < 0) return absl::OkStatus();
  const absl::Cleanup clear_errors = [] { ERR_clear_error(); };
  std::shared_ptr<SSL_CTX> context = tls.context;
  if (!context) context.reset(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  const std::unique_ptr<SSL, decltype(&SSL_free)> owned(SSL_new(context.get()), SSL_free);
  SSL* ssl = owned.get();
  if (ssl == nullptr) return absl::OkStatus();

  std::string name = tls.server_name.empty() ? endpoint.host : tls.server_name;
  if (name.empty()) name = "localhost";
  if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), name.c_str()) != 1) {
    SSL_set1_host(ssl, name.c_str());
    SSL_set_tlsext_host_name(ssl, name.c_str());
  }
  constexpr std::array<unsigned char, 3> kHttp2 = {2, 'h', '2'};
  SSL_set_alpn_protos(ssl, kHttp2.data(), kHttp2.size());
  SSL_set_verify(ssl, SSL_VERIFY_PEER, nullptr);
  SSL_set_fd(ssl, socket.fd());
  ERR_clear_error();

  // Under TLS 1.3 a refusal of the client comes after the handshake, so something is read too.
  char byte = 0;
  const bool shaken = Drive(ssl, socket, [&] { return SSL_connect(ssl); });
  if (shaken && endpoint.tls) Drive(ssl, socket, [&] { return SSL_read(ssl, &byte, 1); });
  const std::int64_t verdict = SSL_get_verify_result(ssl);
  const bool refused = ClientCertificateRefused();
  if (!shaken && verdict == X509_V_OK && !refused) return absl::OkStatus();
  if (!endpoint.tls) {
    return absl::FailedPreconditionError(
        "the server expects TLS and was sent plain text; use https:// or give its CA (--cacert)");
  }
  if (verdict != X509_V_OK) return Distrust(verdict, name);
  if (!refused) return absl::OkStatus();
  return absl::UnauthenticatedError(
      tls.cert.empty() ? "the server demands a client certificate; give --cert and --key"
                       : "the server refused the client certificate");
}

// The start of the server's answer to plain HTTP, if it gives one.
std::string TryHttp(const Examination& of) {
  const Socket socket(of);
  constexpr std::string_view kRequest = "GET /healthy HTTP/1.0\r\n\r\n";
  if (socket.fd() < 0 || send(socket.fd(), kRequest.data(), kRequest.size(), MSG_NOSIGNAL) < 0 ||
      !socket.Wait(POLLIN)) {
    return "";
  }
  std::array<char, 1024> buffer{};
  const ssize_t got = recv(socket.fd(), buffer.data(), buffer.size(), 0);
  return {buffer.data(), got > 0 ? static_cast<std::size_t>(got) : 0};
}

absl::Status Examine(const Examination& of) {
  const std::string answer = TryHttp(of);
  if (absl::StrContains(answer, "\r\nServer: muster")) {
    return absl::FailedPreconditionError("this is muster's embedded master, not etcd; use http://" +
                                         of.endpoint.Name());
  }
  // A TLS server may answer plain text with a 400 in plain text.
  if (!answer.starts_with("HTTP/1.") || absl::StrContains(answer, " 400 ")) {
    const absl::Status verdict = TryTls(of);
    return verdict.ok() ? absl::UnavailableError("the connection failed or was closed") : verdict;
  }
  if (!of.endpoint.tls) return absl::UnavailableError("it answers HTTP but not gRPC; is it etcd?");
  return absl::FailedPreconditionError(
      "the server speaks plain text and was sent TLS; use http:// or drop the TLS settings");
}

}  // namespace

core::Pending Diagnose(core::Loop& loop, const Member& member, const absl::Status& failure,
                       StatusDone done) {
  const auto examination = std::make_shared<Examination>();
  examination->endpoint = member.endpoint;
  examination->address = member.address.value_or("");
  examination->tls = *member.tls;
  examination->done = std::move(done);
  std::thread thread;
  absl::Status cause = PlainCause(failure);
  if (cause.ok()) {
    cause = core::StartThread(thread, "muster-diagnose", [&loop, examination] {
      loop.Post([examination, verdict = Examine(*examination)] {
        if (!examination->abandoned) std::move(examination->done)(verdict);
      });
    });
  }
  if (!cause.ok()) {
    return loop.Soon([examination, cause] {
      std::move(examination->done)(absl::UnavailableError(cause.message()));
    });
  }
  return core::Pending([examination, thread = std::move(thread)]() mutable {
    examination->abandoned = true;
    thread.join();
  });
}

}  // namespace muster::etcd
