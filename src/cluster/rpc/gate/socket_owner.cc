#include "cluster/rpc/gate/socket_owner.h"

#include <absl/strings/str_format.h>
#include <ifaddrs.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <memory>
#include <span>
#include <sstream>

#include "base/files.h"
#include "cluster/rpc/gate/tcp_listener.h"

namespace runnel {
namespace {

template <class Body>
struct NetlinkMessage {
  nlmsghdr header;
  Body body;
};

std::span<const uint8_t> OwnFamilyBytes(const IpAddress& ip) {
  return std::span(ip.bytes).subspan(ip.is_ipv4() ? IpAddress::kIpv4Offset : 0);
}

// One lookup in the kernel's hash table, which also finds an IPv6 socket by its mapped IPv4 addresses.
std::optional<inet_diag_msg> AskSockDiag(const SocketAddress& source, const SocketAddress& destination) {
  NetlinkMessage<inet_diag_req_v2> request{};
  request.header = {
      .nlmsg_len = sizeof request, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST};
  request.body.sdiag_family = source.ip.is_ipv4() ? AF_INET : AF_INET6;
  request.body.sdiag_protocol = IPPROTO_TCP;
  inet_diag_sockid& id = request.body.id;
  id = {.idiag_sport = htons(source.port),
        .idiag_dport = htons(destination.port),
        .idiag_if = source.zone,
        .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}};
  std::ranges::copy(OwnFamilyBytes(source.ip), reinterpret_cast<uint8_t*>(id.idiag_src));
  std::ranges::copy(OwnFamilyBytes(destination.ip), reinterpret_cast<uint8_t*>(id.idiag_dst));

  const OwnedSocket kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  NetlinkMessage<inet_diag_msg> reply{};
  constexpr ssize_t kReplySize = sizeof reply;
  const bool is_found = kernel.get() >= 0 && send(kernel.get(), &request, sizeof request, 0) > 0 &&
                        recv(kernel.get(), &reply, sizeof reply, MSG_DONTWAIT) == kReplySize &&
                        reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
  // For want of a connection the kernel answers with a listener on the source port.
  if (!is_found || reply.body.id.idiag_dport != id.idiag_dport) return std::nullopt;
  return reply.body;
}

// The tables print each 32 bits of an address as a native integer.
std::string TableText(std::span<const uint8_t> ip, uint16_t port) {
  std::string text;
  for (size_t at = 0; at < ip.size(); at += sizeof(uint32_t)) {
    uint32_t word = 0;
    std::memcpy(&word, &ip[at], sizeof word);
    absl::StrAppendFormat(&text, "%08X", word);
  }
  return text + absl::StrFormat(":%04X", port);
}

}  // namespace

bool IsFromThisHost(const IpAddress& peer, const IpAddress& own) {
  if (peer.is_loopback() || peer == own) return true;
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) ThrowFileError(errno, "list the addresses of", "this host");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owned(list, freeifaddrs);
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if ((family == AF_INET || family == AF_INET6) && SocketAddress::From(*entry->ifa_addr).ip == peer)
      return true;
  }
  return false;
}

std::optional<uid_t> OwnerInSocketTable(std::istream& table, const SocketAddress& source,
                                        const SocketAddress& destination) {
  const auto spellings = [](const SocketAddress& address) {
    return std::array{TableText(OwnFamilyBytes(address.ip), address.port),
                      TableText(address.ip.bytes, address.port)};
  };
  const auto sources = spellings(source);
  const auto destinations = spellings(destination);
  for (std::string line; std::getline(table, line);) {
    std::istringstream row(line);
    std::string local;
    std::string remote;
    std::string other;
    uid_t user = 0;
    uint64_t inode = 0;
    row >> other >> local >> remote >> other >> other >> other >> other >> user >> other >> inode;
    if (inode != 0 && std::ranges::count(sources, local) > 0 && std::ranges::count(destinations, remote) > 0)
      return user;
  }
  return std::nullopt;
}

std::optional<uid_t> OwnerOfSocket(const SocketAddress& source, const SocketAddress& destination) {
  if (const std::optional<inet_diag_msg> found = AskSockDiag(source, destination))
    return found->idiag_inode != 0 ? std::optional<uid_t>(found->idiag_uid) : std::nullopt;
  // Sandboxes, emulators and some kernels lack sock_diag. The tables take a scan of every socket.
  for (const char* path : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream table(path);
    if (!table && errno != ENOENT) ThrowFileError(errno, "read", path);
    if (const std::optional<uid_t> user = OwnerInSocketTable(table, source, destination)) return user;
  }
  return std::nullopt;
}

}  // namespace runnel
