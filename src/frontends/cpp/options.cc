#include "frontends/cpp/options.h"

#include "base/error.h"
#include "formats/message_file.h"
#include "formats/rewrite_config.h"

namespace runnel::v1 {

proto::ConfigProto ParseConfig(const std::optional<std::string>& config) {
  proto::ConfigProto message;
  if (config) InContext([&] { ParseMessage(*config, message, RespellOldRewriteOptions); }, "the config");
  return message;
}

Access ReadAccess(const TlsFiles& tls) {
  if (tls.certificate.empty() && tls.key.empty() && tls.authority.empty()) return {};
  Require(!tls.certificate.empty() && !tls.key.empty() && !tls.authority.empty(),
          "TLS needs three files; give --tls-cert, --tls-key and --tls-ca, or all of TlsFiles");
  return {TlsIdentity::Read(tls.certificate, tls.key, tls.authority)};
}

}  // namespace runnel::v1
