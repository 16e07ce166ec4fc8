#include "transport/access.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <arpa/inet.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <netdb.h>

#include <algorithm>

#include "base/error.h"
#include "base/files.h"

namespace runnel {
namespace {

using Bytes = std::array<uint8_t, 16>;

constexpr int kBitsBeforeIpv4 = 96;

std::optional<Bytes> ParseIp(const std::string& text) {
  Bytes bytes{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  const bool parses = text.find(':') == std::string::npos
                          ? inet_pton(AF_INET, text.c_str(), &bytes[kBitsBeforeIpv4 / 8]) == 1
                          : inet_pton(AF_INET6, text.c_str(), bytes.data()) == 1;
  return parses ? std::optional(bytes) : std::nullopt;
}

std::vector<std::string> LookUp(const std::string& host) {
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &wanted, &list); error != 0)
    throw Unavailable("cannot look up '", host, "': ", gai_strerror(error));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owned(list, freeaddrinfo);
  std::vector<std::string> addresses;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    if (getnameinfo(entry->ai_addr, entry->ai_addrlen, text.data(), text.size(), nullptr, 0,
                    NI_NUMERICHOST) == 0)
      addresses.emplace_back(text.data());
  }
  return addresses;
}

std::string ReadPem(const std::string& path, std::string_view kind) {
  std::string text = ReadFile(path);
  Require(text.find(Cat(kind, "-----")) != std::string::npos, "'", path, "' holds no ", kind,
          " in PEM form; convert it with openssl");
  Require(text.find("ENCRYPTED") == std::string::npos, "'", path,
          "' needs a passphrase; remove that with `openssl pkey`");
  return text;
}

}  // namespace

AddressRanges::AddressRanges(const std::vector<std::string>& ranges) {
  for (const std::string& text : ranges) {
    const size_t slash = text.find('/');
    const std::string address = text.substr(0, slash);
    const std::optional<Bytes> first = ParseIp(address);
    const int most_bits = address.find(':') == std::string::npos ? 32 : 128;
    int bits = most_bits;
    Require(first && (slash == std::string::npos || absl::SimpleAtoi(text.substr(slash + 1), &bits)) &&
                bits >= 0 && bits <= most_bits,
            "'", text, "' is not a range of addresses; write one such as 10.0.0.0/8, fd00::/8 or 127.0.0.1");
    ranges_.push_back({first.value(), bits + 128 - most_bits});
    texts_.push_back(Cat(address, "/", bits));
  }
}

bool AddressRanges::Contains(const std::string& address) const {
  const std::optional<Bytes> bytes = ParseIp(address);
  return bytes && std::ranges::any_of(ranges_, [&](const Range& range) {
           const int whole = range.bits / 8;
           return std::equal(range.first.begin(), range.first.begin() + whole, bytes->begin()) &&
                  (range.bits % 8 == 0 ||
                   (range.first[whole] ^ (*bytes)[whole]) >> (8 - range.bits % 8) == 0);
         });
}

TlsIdentity TlsIdentity::Read(const std::string& certificate_path, const std::string& key_path,
                              const std::string& authority_path) {
  return {ReadPem(certificate_path, "CERTIFICATE"), ReadPem(key_path, "PRIVATE KEY"),
          ReadPem(authority_path, "CERTIFICATE")};
}

std::shared_ptr<grpc::ServerCredentials> Access::ServerCredentials() const {
  if (!tls) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls->authority;
  options.pem_key_cert_pairs.push_back({tls->key, tls->certificate});
  return grpc::SslServerCredentials(options);
}

std::shared_ptr<grpc::ChannelCredentials> Access::ChannelCredentials() const {
  return tls ? grpc::SslCredentials({tls->authority, tls->key, tls->certificate})
             : grpc::InsecureChannelCredentials();
}

void Access::CheckCaller(const std::string& peer) const {
  if (!ranges) return;
  const std::string address =
      HostOf(absl::StrReplaceAll(peer.substr(peer.find(':') + 1), {{"%5B", "["}, {"%5D", "]"}}));
  if (!ranges->Contains(address.substr(0, address.find('%'))))
    throw PermissionDenied("this task takes no calls from ", address, "; add that to its --allow-from");
}

std::string Access::TargetFor(const std::string& address) const {
  if (!ranges || known_addresses.contains(address)) return "dns:///" + address;
  const std::string port = address.substr(address.rfind(':'));
  for (const std::string& ip : LookUp(HostOf(address))) {
    if (ranges->Contains(ip))
      return ip.find(':') == std::string::npos ? Cat("ipv4:", ip, port) : Cat("ipv6:[", ip, "]", port);
  }
  throw PermissionDenied("this task may not connect to ", address, "; add that to its --allow-from");
}

std::string HostOf(std::string_view address) {
  const std::string_view host = address.substr(0, address.rfind(':'));
  return std::string(host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host);
}

bool IsLoopback(std::string_view address) {
  const std::string host = HostOf(address);
  return host == "localhost" || AddressRanges({"127.0.0.0/8", "::1"}).Contains(host);
}

}  // namespace runnel
