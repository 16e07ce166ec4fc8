#pragma once

#include <string>

namespace runnel::v1 {

// The PEM files of mutual TLS. Give all three, or none for plain text.
struct TlsFiles {
  std::string certificate = {};
  std::string key = {};
  // Who must have signed the other side's certificate.
  std::string authority = {};
};

}  // namespace runnel::v1
