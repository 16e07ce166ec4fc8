#include "cluster/transport/access.h"

#include <absl/strings/numbers.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>

#include <algorithm>

#include "base/error.h"
#include "base/files.h"

namespace runnel {

std::string ReadPem(const std::string& path, std::string_view kind) {
  std::string text = ReadFile(path);
  Require(text.find(Cat(kind, "-----")) != std::string::npos, "'", path, "' holds no ", kind,
          " in PEM form; convert it with openssl");
  Require(text.find("ENCRYPTED") == std::string::npos, "'", path,
          "' needs a passphrase; remove that with `openssl pkey`");
  return text;
}

AddressRanges::AddressRanges(const std::vector<std::string>& ranges) {
  for (const std::string& text : ranges) {
    const size_t slash = text.find('/');
    const std::string address = text.substr(0, slash);
    const std::optional<IpAddress> first = IpAddress::Parse(address);
    const int most_bits = address.find(':') == std::string::npos ? 32 : 128;
    int bits = most_bits;
    Require(first && (slash == std::string::npos || absl::SimpleAtoi(text.substr(slash + 1), &bits)) &&
                bits >= 0 && bits <= most_bits,
            "'", text,
            "' is not a range of addresses; write one such as 10.0.0.0/8, fd00::/8 or 127.0.0.1, or the word "
            "cluster");
    ranges_.push_back({first.value(), bits + 128 - most_bits});
  }
}

bool AddressRanges::Contains(const IpAddress& address) const {
  return std::ranges::any_of(ranges_, [&](const Range& range) {
    const auto& first = range.first.bytes;
    const int whole = range.bits / 8;
    return std::equal(first.begin(), first.begin() + whole, address.bytes.begin()) &&
           (range.bits % 8 == 0 || (first[whole] ^ address.bytes[whole]) >> (8 - range.bits % 8) == 0);
  });
}

bool AddressRanges::IsOpenToAll() const {
  return std::ranges::any_of(ranges_, [](const Range& range) {
    return range.bits == (range.first.is_ipv4() ? 8 * int{IpAddress::kIpv4Offset} : 0);
  });
}

TlsIdentity TlsIdentity::Read(const std::string& certificate_path, const std::string& key_path,
                              const std::string& authority_path) {
  return {ReadPem(certificate_path, "CERTIFICATE"),
          ReadPem(key_path, "PRIVATE KEY"),
          ReadPem(authority_path, "CERTIFICATE"),
          certificate_path,
          key_path,
          authority_path};
}

void Access::AllowFrom(std::vector<std::string> words) {
  if (words.empty()) return;
  admits_cluster = std::erase(words, "cluster") > 0;
  ranges.emplace(words);
}

std::shared_ptr<grpc::ServerCredentials> Access::ServerCredentials() const {
  if (!tls) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(tls->is_mutual
                                                ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                                                : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE);
  options.pem_root_certs = tls->authority;
  options.pem_key_cert_pairs.push_back({tls->key, tls->certificate});
  return grpc::SslServerCredentials(options);
}

std::shared_ptr<grpc::ChannelCredentials> Access::ChannelCredentials() const {
  return tls ? grpc::SslCredentials({tls->authority, tls->key, tls->certificate})
             : grpc::InsecureChannelCredentials();
}

std::string Access::TargetFor(const std::string& address) const {
  if (!ranges || known_addresses.contains(address)) return "dns:///" + address;
  const std::string port = address.substr(address.rfind(':'));
  std::vector<SocketAddress> candidates;
  if (const Status status = Capture([&] { candidates = LookUpHost(HostOf(address)); }); !status.ok())
    throw Unavailable(status.message());
  for (const SocketAddress& candidate : candidates) {
    const IpAddress& ip = candidate.ip;
    if (ranges->Contains(ip)) return ip.is_ipv4() ? Cat("ipv4:", ip, port) : Cat("ipv6:[", ip, "]", port);
  }
  throw PermissionDenied("this task may not connect to ", address, "; add that to its --allow-from");
}

}  // namespace runnel
