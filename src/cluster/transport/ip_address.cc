#include "cluster/transport/ip_address.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <arpa/inet.h>
#include <netdb.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "base/error.h"

namespace runnel {
namespace {

constexpr std::array<uint8_t, IpAddress::kIpv4Offset> kIpv4Prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

template <class Query>
std::optional<SocketAddress> QueryAddress(int socket, Query query) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* raw = reinterpret_cast<sockaddr*>(&storage);
  if (query(socket, raw, &size) != 0 || (raw->sa_family != AF_INET && raw->sa_family != AF_INET6))
    return std::nullopt;
  return SocketAddress::From(*raw);
}

}  // namespace

std::optional<IpAddress> IpAddress::Parse(std::string_view text) {
  IpAddress address;
  if (text.find(':') == std::string_view::npos) {
    in_addr ipv4{};
    if (inet_pton(AF_INET, std::string(text).c_str(), &ipv4) != 1) return std::nullopt;
    return FromIpv4(&ipv4);
  }
  if (inet_pton(AF_INET6, std::string(text.substr(0, text.find('%'))).c_str(), address.bytes.data()) != 1)
    return std::nullopt;
  return address;
}

IpAddress IpAddress::FromIpv4(const void* four_bytes) {
  IpAddress address;
  std::ranges::copy(kIpv4Prefix, address.bytes.begin());
  std::memcpy(&address.bytes[kIpv4Offset], four_bytes, sizeof(in_addr));
  return address;
}

bool IpAddress::is_ipv4() const { return std::equal(kIpv4Prefix.begin(), kIpv4Prefix.end(), bytes.begin()); }

bool IpAddress::is_loopback() const {
  return is_ipv4() ? bytes[kIpv4Offset] == IN_LOOPBACKNET
                   : std::ranges::equal(bytes, in6addr_loopback.s6_addr);
}

bool IpAddress::is_wildcard() const {
  return std::all_of(bytes.begin() + (is_ipv4() ? kIpv4Offset : 0), bytes.end(),
                     [](uint8_t byte) { return byte == 0; });
}

SocketAddress SocketAddress::From(const sockaddr& raw) {
  if (raw.sa_family == AF_INET) {
    sockaddr_in ipv4{};
    std::memcpy(&ipv4, &raw, sizeof ipv4);
    return {IpAddress::FromIpv4(&ipv4.sin_addr), ntohs(ipv4.sin_port)};
  }
  sockaddr_in6 ipv6{};
  std::memcpy(&ipv6, &raw, sizeof ipv6);
  return {{std::to_array(ipv6.sin6_addr.s6_addr)}, ntohs(ipv6.sin6_port), ipv6.sin6_scope_id};
}

std::optional<SocketAddress> SocketAddress::FromGrpcPeer(std::string_view peer) {
  const std::string text =
      absl::StrReplaceAll(ToAbsl(peer.substr(peer.find(':') + 1)), {{"%5B", "["}, {"%5D", "]"}});
  const std::optional<IpAddress> ip = IpAddress::Parse(HostOf(text));
  uint32_t port = 0;
  if (!ip || !absl::SimpleAtoi(text.substr(text.rfind(':') + 1), &port) || port > UINT16_MAX)
    return std::nullopt;
  return SocketAddress{*ip, static_cast<uint16_t>(port)};
}

std::optional<SocketAddress> SocketAddress::PeerOf(int socket) { return QueryAddress(socket, getpeername); }
std::optional<SocketAddress> SocketAddress::OwnOf(int socket) { return QueryAddress(socket, getsockname); }

socklen_t SocketAddress::Write(sockaddr_storage& raw) const {
  if (ip.is_ipv4()) {
    sockaddr_in ipv4{.sin_family = AF_INET, .sin_port = htons(port)};
    std::memcpy(&ipv4.sin_addr, &ip.bytes[IpAddress::kIpv4Offset], sizeof ipv4.sin_addr);
    std::memcpy(&raw, &ipv4, sizeof ipv4);
    return sizeof ipv4;
  }
  sockaddr_in6 ipv6{.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_scope_id = zone};
  std::ranges::copy(ip.bytes, ipv6.sin6_addr.s6_addr);
  std::memcpy(&raw, &ipv6, sizeof ipv6);
  return sizeof ipv6;
}

std::string ToString(const IpAddress& address) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  const bool is_ipv4 = address.is_ipv4();
  return inet_ntop(is_ipv4 ? AF_INET : AF_INET6, &address.bytes[is_ipv4 ? IpAddress::kIpv4Offset : 0],
                   text.data(), text.size());
}

std::string ToString(const SocketAddress& address) {
  return address.ip.is_ipv4() ? Cat(address.ip, ":", address.port) : Cat("[", address.ip, "]:", address.port);
}

std::vector<SocketAddress> LookUpHost(const std::string& host) {
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &wanted, &list); error != 0) {
    throw Error(error == EAI_NONAME || error == EAI_NODATA ? Code::kNotFound : Code::kUnavailable,
                Cat("cannot look up '", host, "': ", gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owned(list, freeaddrinfo);
  std::vector<SocketAddress> addresses;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    const SocketAddress address = SocketAddress::From(*entry->ai_addr);
    if (std::ranges::count(addresses, address) == 0) addresses.push_back(address);
  }
  return addresses;
}

std::string HostOf(std::string_view address) {
  const std::string_view host = address.substr(0, address.rfind(':'));
  return std::string(host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host);
}

bool IsLoopback(std::string_view address) {
  const std::string host = HostOf(address);
  const std::optional<IpAddress> ip = IpAddress::Parse(host);
  return ip ? ip->is_loopback() : host == "localhost";
}

}  // namespace runnel
