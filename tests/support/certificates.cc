#include "support/certificates.h"

#include <vector>

#include "support/process.h"

namespace muster::test {
namespace {

// Writes NAME.pem and NAME.key. Without an issuer, the certificate is an authority's.
void Issue(const TempDir& dir, const std::string& name, const std::string& issuer = "") {
  std::vector<std::string> argv = {"openssl", "req", "-x509", "-noenc", "-days", "2"};
  argv.insert(argv.end(), {"-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"});
  argv.insert(argv.end(), {"-subj", "/CN=" + name, "-out", dir / (name + ".pem")});
  argv.insert(argv.end(), {"-keyout", dir / (name + ".key")});
  if (!issuer.empty()) {
    argv.insert(argv.end(), {"-CA", dir / (issuer + ".pem"), "-CAkey", dir / (issuer + ".key")});
    argv.insert(argv.end(), {"-addext", "basicConstraints=CA:FALSE", "-addext",
                             "subjectAltName=IP:127.0.0.1,DNS:localhost,DNS:etcd.test"});
  }
  OutputOf(Run(argv));
}

}  // namespace

Certificates MakeCertificates(const TempDir& dir) {
  Issue(dir, "ca");
  Issue(dir, "server", "ca");
  Issue(dir, "root", "ca");
  Issue(dir, "wrong-ca");
  Issue(dir, "stranger", "wrong-ca");
  return {.ca = dir / "ca.pem",
          .server_cert = dir / "server.pem",
          .server_key = dir / "server.key",
          .client_cert = dir / "root.pem",
          .client_key = dir / "root.key",
          .wrong_ca = dir / "wrong-ca.pem",
          .stranger_cert = dir / "stranger.pem",
          .stranger_key = dir / "stranger.key"};
}

}  // namespace muster::test
