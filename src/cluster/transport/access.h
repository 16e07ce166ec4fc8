#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cluster/transport/ip_address.h"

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

  bool Contains(const IpAddress& address) const;
  // Whether one of them is 0.0.0.0/0 or ::/0.
  bool IsOpenToAll() const;

 private:
  struct Range {
    IpAddress first;
    int bits;
  };

  std::vector<Range> ranges_;
};

// A file that holds a `kind`, such as "CERTIFICATE". Errors name the file.
std::string ReadPem(const std::string& path, std::string_view kind);

// A certificate with its key, and the authority that the other side's must come from, all in PEM.
struct TlsIdentity {
  // Errors name the file.
  static TlsIdentity Read(const std::string& certificate_path, const std::string& key_path,
                          const std::string& authority_path);

  std::string certificate;
  std::string key;
  std::string authority;
  std::string certificate_path = {};
  std::string key_path = {};
  std::string authority_path = {};
  // Whether a server asks its callers for certificates.
  bool is_mutual = true;
};

// Whom a task lets in, and whom it may call. As it is constructed, it lets in its cluster and may call
// anyone, in plain text. With TLS and no ranges, a certificate alone lets a caller of gRPC in.
struct Access {
  // Takes the words of --allow-from: ranges, and "cluster". With none, it changes nothing.
  void AllowFrom(std::vector<std::string> words);

  std::shared_ptr<grpc::ServerCredentials> ServerCredentials() const;
  std::shared_ptr<grpc::ChannelCredentials> ChannelCredentials() const;

  // The gRPC target for "HOST:PORT". A name that the ranges must vouch for is looked up now, and the target
  // holds the very address that was checked. Throws PERMISSION_DENIED, or UNAVAILABLE for a name that is not
  // known yet.
  std::string TargetFor(const std::string& address) const;

  std::optional<TlsIdentity> tls;
  std::optional<AddressRanges> ranges;
  // The operator's own cluster, which may be called whatever the ranges say.
  std::set<std::string> known_addresses;
  // Whether it lets in the hosts of `known_addresses`, and on its own host its own user and root.
  bool admits_cluster = true;
};

}  // namespace runnel
