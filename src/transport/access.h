#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace grpc {
class ChannelCredentials;
class ServerCredentials;
}  // namespace grpc

namespace runnel {

// Ranges of IP addresses. An IPv4 address counts the same in its IPv6 form.
class AddressRanges {
 public:
  // Each is "10.0.0.0/8", "fd00::/8" or one address. Anything else is INVALID_ARGUMENT.
  explicit AddressRanges(const std::vector<std::string>& ranges);

  // False for text that is no address.
  bool Contains(const std::string& address) const;
  // As they were given, with their lengths.
  const std::vector<std::string>& texts() const { return texts_; }

 private:
  struct Range {
    std::array<uint8_t, 16> first;
    int bits;
  };

  std::vector<Range> ranges_;
  std::vector<std::string> texts_;
};

// A certificate with its key, and the authority that the other side's must come from, all in PEM.
struct TlsIdentity {
  // Errors name the file.
  static TlsIdentity Read(const std::string& certificate_path, const std::string& key_path,
                          const std::string& authority_path);

  std::string certificate;
  std::string key;
  std::string authority;
};

// Whom a task lets in, and whom it may call. As it is constructed, that is anyone, in plain text.
struct Access {
  std::shared_ptr<grpc::ServerCredentials> ServerCredentials() const;
  std::shared_ptr<grpc::ChannelCredentials> ChannelCredentials() const;

  // `peer` is as gRPC writes it: "ipv4:10.0.0.1:2222". Throws PERMISSION_DENIED.
  void CheckCaller(const std::string& peer) const;
  // The gRPC target for "HOST:PORT". A name that the ranges must vouch for is looked up now, and the target
  // holds the very address that was checked. Throws PERMISSION_DENIED, or UNAVAILABLE for a name that is not
  // known yet.
  std::string TargetFor(const std::string& address) const;

  std::optional<TlsIdentity> tls;
  std::optional<AddressRanges> ranges;
  // The operator's own cluster, which may be called whatever the ranges say.
  std::set<std::string> known_addresses;
};

// Of "HOST:PORT", without the brackets of an IPv6 address.
std::string HostOf(std::string_view address);
bool IsLoopback(std::string_view address);

}  // namespace runnel
