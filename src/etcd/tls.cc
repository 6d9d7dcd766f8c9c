#include "etcd/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "io/text_file.h"

namespace muster::etcd {
namespace {

constexpr std::size_t kMaxFileBytes = std::size_t{4} << 20;

absl::Status BadFile(const char* role, const std::string& path, const std::string& why) {
  return absl::InvalidArgumentError(absl::StrCat("the ", role, " ", core::Quote(path), " ", why));
}

absl::Status ReadPem(const char* role, const std::string& path, std::string& pem) {
  if (path.empty()) return absl::OkStatus();
  absl::StatusOr<std::string> text = core::ReadTextFile(path, kMaxFileBytes);
  if (!text.ok()) return BadFile(role, path, core::MessageOf(text.status()));
  pem = *std::move(text);
  return absl::OkStatus();
}

// With absolute paths, since the process may change its directory.
std::optional<TlsOptions> Rereadable(TlsOptions options) {
  if (options.ca_file.empty() && options.cert_file.empty()) return std::nullopt;
  for (std::string* path : {&options.ca_file, &options.cert_file, &options.key_file}) {
    if (path->empty()) continue;
    std::error_code error;
    *path = std::filesystem::absolute(*path, error).string();
    if (!std::filesystem::is_regular_file(*path, error)) return std::nullopt;
  }
  return options;
}

using Bio = std::unique_ptr<BIO, decltype(&BIO_free)>;

Bio Reader(const std::string& pem) {
  return {BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free};
}

// Without this, OpenSSL would ask for an encrypted key's passphrase on the terminal.
int NoPassphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

// Hands `use` each certificate and its position. Returns whether there was any.
template <class Use>
bool ForEachCertificate(const std::string& pem, Use use) {
  const Bio reader = Reader(pem);
  int count = 0;
  while (X509* certificate = PEM_read_bio_X509(reader.get(), nullptr, NoPassphrase, nullptr)) {
    use(certificate, count++);
    X509_free(certificate);
  }
  return count > 0;
}

absl::Status UseIdentity(const TlsOptions& options, const TlsMaterial& tls) {
  SSL_CTX* context = tls.context.get();
  const bool found = ForEachCertificate(tls.cert, [&](X509* certificate, int position) {
    if (position == 0) {
      SSL_CTX_use_certificate(context, certificate);
    } else {
      SSL_CTX_add1_chain_cert(context, certificate);
    }
  });
  if (!found) return BadFile("certificate file", options.cert_file, "holds no PEM certificate");
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      PEM_read_bio_PrivateKey(Reader(tls.key).get(), nullptr, NoPassphrase, nullptr),
      EVP_PKEY_free);
  if (!key) return BadFile("key file", options.key_file, "holds no unencrypted PEM key");
  if (SSL_CTX_use_PrivateKey(context, key.get()) != 1 || SSL_CTX_check_private_key(context) != 1) {
    return BadFile("key file", options.key_file,
                   "does not belong to the certificate " + core::Quote(options.cert_file));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TlsMaterial> LoadTls(const TlsOptions& options) {
  if (options.cert_file.empty() != options.key_file.empty()) {
    return absl::InvalidArgumentError("a client certificate needs both its file and its key's");
  }
  absl::StatusOr<TlsMaterial> tls = ReadTls(options);
  return tls.ok() ? CheckTls(options, *std::move(tls)) : tls;
}

absl::StatusOr<TlsMaterial> ReadTls(const TlsOptions& options) {
  TlsMaterial tls{.server_name = options.server_name, .files = Rereadable(options)};
  absl::Status status = ReadPem("CA file", options.ca_file, tls.ca);
  status.Update(ReadPem("certificate file", options.cert_file, tls.cert));
  status.Update(ReadPem("key file", options.key_file, tls.key));
  if (!status.ok()) return status;
  return tls;
}

absl::StatusOr<TlsMaterial> CheckTls(const TlsOptions& options, TlsMaterial tls) {
  const absl::Cleanup clear_errors = [] { ERR_clear_error(); };
  tls.context.reset(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  if (!tls.context) return absl::InternalError("OpenSSL could not be set up");
  X509_STORE* trusted = SSL_CTX_get_cert_store(tls.context.get());
  if (options.ca_file.empty()) {
    SSL_CTX_set_default_verify_paths(tls.context.get());
  } else if (!ForEachCertificate(tls.ca,
                                 [&](X509* ca, int) { X509_STORE_add_cert(trusted, ca); })) {
    return BadFile("CA file", options.ca_file, "holds no PEM certificate");
  }
  if (options.cert_file.empty()) return tls;
  if (absl::Status status = UseIdentity(options, tls); !status.ok()) return status;
  return tls;
}

}  // namespace muster::etcd
