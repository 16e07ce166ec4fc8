#include "cluster/rpc/gate/tcp_listener.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <climits>
#include <list>
#include <system_error>

#include "base/error.h"
#include "base/log.h"
#include "base/own_thread.h"

namespace runnel {
namespace {

constexpr int kAcceptRetryMs = 50;
constexpr std::chrono::seconds kFirstBytesPatience(1);
constexpr size_t kMostAwaited = 256;
// The port that was free on a name's first address may be taken on another.
constexpr int kFreePortAttempts = 16;

std::string ErrorText(int error) { return std::generic_category().message(error); }

std::vector<SocketAddress> AddressesToBind(const std::string& host) {
  std::vector<SocketAddress> addresses = LookUpHost(host);
  if (host != "localhost") return addresses;
  // gRPC's clients try both loopback addresses, whatever /etc/hosts lists.
  for (const char* loopback : {"127.0.0.1", "::1"}) {
    const SocketAddress address{IpAddress::Parse(loopback).value_or(IpAddress())};
    if (std::ranges::count(addresses, address) == 0) addresses.push_back(address);
  }
  return addresses;
}

// Returns errno, or 0.
int AcceptOne(int listening, const TcpListener::Handler& handler) {
  OwnedSocket socket(accept4(listening, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (socket.get() < 0) return errno;
  const std::optional<SocketAddress> peer = SocketAddress::PeerOf(socket.get());
  const std::optional<SocketAddress> own = SocketAddress::OwnOf(socket.get());
  if (!peer || !own) return 0;
  socket.TuneConnection();
  handler({std::move(socket), *peer, *own});
  return 0;
}

}  // namespace

TcpListener::TcpListener(const std::string& address) : stop_(eventfd(0, EFD_CLOEXEC)) {
  const Status status = Capture([&] {
    if (stop_.get() < 0) throw Unavailable(ErrorText(errno));
    const auto port = static_cast<uint16_t>(std::stoi(address.substr(address.rfind(':') + 1)));
    const std::vector<SocketAddress> addresses = AddressesToBind(HostOf(address));
    for (int attempt = 1; port == 0 && attempt < kFreePortAttempts; ++attempt) {
      if (Capture([&] { BindAll(addresses, port); }).ok()) return;
    }
    BindAll(addresses, port);
  });
  if (!status.ok()) {
    throw Unavailable("cannot listen on ", address, ": ", status.message(),
                      "; check that the host is this machine and the port is free");
  }
}

void TcpListener::BindAll(const std::vector<SocketAddress>& addresses, uint16_t port) {
  sockets_.clear();
  port_ = port;
  const auto is_absent = [](int error) { return error == EADDRNOTAVAIL || error == EAFNOSUPPORT; };
  for (SocketAddress address : addresses) {
    address.port = port_;
    // Either wildcard means both families, as it does to gRPC.
    const bool is_wildcard = address.ip.is_wildcard();
    int error = Bind(is_wildcard ? SocketAddress{{}, port_} : address);
    if (const in_addr any{}; is_wildcard && is_absent(error))
      error = Bind({IpAddress::FromIpv4(&any), port_});
    if (error == EADDRINUSE) throw Unavailable(address, " is taken");
    if (error != 0 && !is_absent(error)) throw Unavailable(ErrorText(error));
  }
  if (sockets_.empty()) throw Unavailable("this machine has no such address");
}

int TcpListener::Bind(const SocketAddress& address) {
  sockaddr_storage raw{};
  const socklen_t size = address.Write(raw);
  OwnedSocket listening(socket(raw.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (listening.get() < 0) return errno;
  // A restarted task need not wait for its old connections to time out. Two listeners still conflict.
  listening.SetOption(SOL_SOCKET, SO_REUSEADDR, 1);
  if (raw.ss_family == AF_INET6) listening.SetOption(IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind(listening.get(), reinterpret_cast<const sockaddr*>(&raw), size) != 0 ||
      listen(listening.get(), INT_MAX) != 0) {
    return errno;
  }
  port_ = SocketAddress::OwnOf(listening.get()).value_or(address).port;
  sockets_.push_back(std::move(listening));
  return 0;
}

void TcpListener::Start(Handler handler, std::function<bool()> awaits_bytes) {
  thread_ = StartThread("runnel-listener",
                        [this, handler = std::move(handler), awaits_bytes = std::move(awaits_bytes)] {
                          Work(handler, awaits_bytes);
                        });
}

void TcpListener::Stop() {
  if (thread_.joinable()) {
    eventfd_write(stop_.get(), 1);
    thread_.join();
  }
  sockets_.clear();
}

void TcpListener::Work(const Handler& handler, const std::function<bool()>& awaits_bytes) {
  using Clock = std::chrono::steady_clock;
  std::list<std::pair<AcceptedConnection, Clock::time_point>> awaited;
  const Handler hand_over = [&](AcceptedConnection connection) {
    const Status status = Capture([&] { handler(std::move(connection)); });
    if (!status.ok()) LogWarningOnce(Cat("a connection is dropped: ", status.message()));
  };
  const Handler receive = [&](AcceptedConnection connection) {
    if (!awaits_bytes || awaited.size() == kMostAwaited || !awaits_bytes())
      return hand_over(std::move(connection));
    awaited.emplace_back(std::move(connection), Clock::now() + kFirstBytesPatience);
  };
  std::vector<pollfd> watched{{stop_.get(), POLLIN}};
  for (const OwnedSocket& listening : sockets_) watched.push_back({listening.get(), POLLIN});
  while (watched[0].revents == 0) {
    watched.resize(1 + sockets_.size());
    for (const auto& entry : awaited) watched.push_back({entry.first.socket.get(), POLLIN});
    if (poll(watched.data(), watched.size(), awaited.empty() ? -1 : kAcceptRetryMs) < 0) continue;
    auto entry = awaited.begin();
    for (const pollfd& connection : std::span(watched).subspan(1 + sockets_.size())) {
      const auto current = entry++;
      if (connection.revents == 0 && Clock::now() < current->second) continue;
      hand_over(std::move(current->first));
      awaited.erase(current);
    }
    for (const pollfd& listening : std::span(watched).subspan(1, sockets_.size())) {
      const int error = listening.revents != 0 ? AcceptOne(listening.fd, receive) : 0;
      if (error == 0 || error == EAGAIN || error == EINTR || error == ECONNABORTED) continue;
      LogWarningOnce(Cat("connections to port ", port_, " must wait: ", ErrorText(error),
                         error == EMFILE ? "; raise `ulimit -n`" : ""));
      poll(watched.data(), 1, kAcceptRetryMs);
    }
  }
}

}  // namespace runnel
