#pragma once

#include <sys/socket.h>

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace runnel {

// An IPv6 address, or an IPv4 one in its mapped form, so that both spellings compare equal.
struct IpAddress {
  static constexpr size_t kIpv4Offset = 12;

  // A zone, such as "%eth0", is ignored.
  static std::optional<IpAddress> Parse(std::string_view text);
  static IpAddress FromIpv4(const void* four_bytes);

  bool is_ipv4() const;
  bool is_loopback() const;
  bool is_wildcard() const;
  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the generated comparison with 0 for a pointer.
  auto operator<=>(const IpAddress&) const = default;

  std::array<uint8_t, 16> bytes{};
};

// One end of a TCP connection.
struct SocketAddress {
  // The family must be AF_INET or AF_INET6.
  static SocketAddress From(const sockaddr& raw);
  // From "ipv4:10.0.0.1:2222" or "ipv6:%5B::1%5D:2222".
  static std::optional<SocketAddress> FromGrpcPeer(std::string_view peer);
  // Both are empty unless `socket` is open and, for the first, connected.
  static std::optional<SocketAddress> PeerOf(int socket);
  static std::optional<SocketAddress> OwnOf(int socket);

  // Returns the size of what it wrote.
  socklen_t Write(sockaddr_storage& raw) const;
  // gRPC does not report the zone reliably, so it is not compared.
  bool operator==(const SocketAddress& other) const { return ip == other.ip && port == other.port; }

  IpAddress ip;
  uint16_t port = 0;
  // The interface of a link-local address.
  uint32_t zone = 0;
};

std::string ToString(const IpAddress& address);
// "10.0.0.1:2222" or "[::1]:2222".
std::string ToString(const SocketAddress& address);

// Each address of a name, once, with port 0. It may block for seconds. A name that does not exist is
// NOT_FOUND, and a resolver that does not answer is UNAVAILABLE.
std::vector<SocketAddress> LookUpHost(const std::string& host);

// Of "HOST:PORT", without the brackets of an IPv6 address.
std::string HostOf(std::string_view address);
bool IsLoopback(std::string_view address);

}  // namespace runnel
