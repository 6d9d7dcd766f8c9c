#pragma once

#include <string>

#include "support/temp_dir.h"

namespace muster::test {

// Paths of PEM files.
struct Certificates {
  std::string ca{};
  std::string server_cert{}, server_key{};  // For 127.0.0.1, localhost and etcd.test.
  std::string client_cert{}, client_key{};  // Its common name is "root".
  std::string wrong_ca{};                   // Has signed only the stranger's certificate.
  std::string stranger_cert{}, stranger_key{};
};

// Makes a fresh set in `dir` with the openssl command.
Certificates MakeCertificates(const TempDir& dir);

}  // namespace muster::test
