#include "cluster/rpc/gate/gate.h"

#include <absl/strings/match.h>
#include <gmock/gmock.h>
#include <netinet/in.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <future>
#include <list>

#include "cluster/rpc/gate/callers.h"
#include "cluster/rpc/gate/socket_owner.h"
#include "cluster/test_worker.h"

namespace runnel::test {
namespace {

using namespace std::chrono_literals;

constexpr uid_t kOtherUser = 54321;

IpAddress Ip(std::string_view text) { return IpAddress::Parse(text).value_or(IpAddress()); }

// A connection to a listener of its own, seen from both ends.
struct Wire {
  // With `is_mapped`, an IPv6 socket calls an IPv4 address.
  Wire(const std::string& listens_on, const std::string& calls, uid_t user = geteuid(),
       bool is_mapped = false)
      : listener(listens_on + ":0") {
    std::promise<AcceptedConnection> arrival;
    listener.Start([&](AcceptedConnection connection) { arrival.set_value(std::move(connection)); });
    const SocketAddress target{Ip(calls), static_cast<uint16_t>(listener.port())};
    sockaddr_storage raw{};
    socklen_t size = target.Write(raw);
    if (is_mapped) {
      sockaddr_in6 mapped{.sin6_family = AF_INET6, .sin6_port = htons(target.port)};
      std::ranges::copy(target.ip.bytes, mapped.sin6_addr.s6_addr);
      std::memcpy(&raw, &mapped, size = sizeof mapped);
    }
    setfsuid(user);
    client = std::make_unique<OwnedSocket>(socket(raw.ss_family, SOCK_STREAM, 0));
    setfsuid(geteuid());
    if (connect(client->get(), reinterpret_cast<sockaddr*>(&raw), size) != 0)
      throw Unavailable("cannot connect");
    accepted = std::make_unique<AcceptedConnection>(arrival.get_future().get());
    listener.Stop();
  }

  TcpListener listener;
  std::unique_ptr<OwnedSocket> client;
  std::unique_ptr<AcceptedConnection> accepted;
};

bool HasIpv6() {
  return Capture([] { TcpListener("[::1]:0"); }).ok();
}

TEST(AddressRanges, HoldWhatTheirBitsSay) {
  const AddressRanges ranges({"10.1.128.0/17", "192.168.0.7", "fd00:1::/32"});
  for (const char* inside :
       {"10.1.128.0", "10.1.255.255", "::ffff:10.1.200.1", "192.168.0.7", "fd00:1:ffff::1"})
    EXPECT_TRUE(ranges.Contains(Ip(inside))) << inside;
  for (const char* outside : {"10.1.127.255", "10.2.128.0", "192.168.0.6", "fd00:2::", "::10.1.200.1"})
    EXPECT_FALSE(ranges.Contains(Ip(outside))) << outside;
  EXPECT_FALSE(AddressRanges({"0.0.0.0/0"}).Contains(Ip("::1")));
  for (const char* bad : {"", "10.0.0", "10.0.0.0/33", "10.0.0.0/-1", "10.0.0.0/", "::/129", "localhost"})
    EXPECT_TRUE(Fails([&] { AddressRanges({bad}); }, Code::kInvalidArgument, "is not a range")) << bad;
}

TEST(SocketAddress, IsReadAsGrpcWritesIt) {
  const std::pair<const char*, const char*> rows[] = {{"ipv4:10.2.3.4:80", "10.2.3.4:80"},
                                                      {"ipv6:[::1]:80", "[::1]:80"},
                                                      {"ipv6:%5B::1%5D:65535", "[::1]:65535"},
                                                      {"ipv6:%5B::ffff:10.0.0.1%5D:80", "10.0.0.1:80"},
                                                      {"ipv6:%5Bfe80::1%252%5D:80", "[fe80::1]:80"},
                                                      {"ipv4:10.2.3.4:65536", "none"},
                                                      {"unix:/socket", "none"},
                                                      {"", "none"}};
  for (const auto& [peer, expected] : rows) {
    const std::optional<SocketAddress> address = SocketAddress::FromGrpcPeer(peer);
    EXPECT_EQ(address ? ToString(*address) : "none", expected) << peer;
  }
}

TEST(TcpListener, NeedsEveryAddressOfItsName) {
  std::vector<std::pair<std::string, std::string>> rows = {{"127.0.0.1", "localhost"},
                                                           {"127.0.0.1", "0.0.0.0"},
                                                           {"0.0.0.0", "127.0.0.1"},
                                                           {"localhost", "127.0.0.1"}};
  if (HasIpv6())
    rows.insert(rows.end(), {{"[::1]", "localhost"}, {"localhost", "[::1]"}, {"[::1]", "0.0.0.0"}});
  for (const auto& row : rows) {
    TcpListener first(row.first + ":0");
    const std::string address = Cat(row.second, ":", first.port());
    EXPECT_TRUE(Fails([&] { TcpListener second(address); }, Code::kUnavailable, "is taken")) << address;
    first.Stop();
    EXPECT_EQ(TcpListener(address).port(), first.port());
  }
}

TEST(SocketOwner, IsFoundForEachFormOfAddress) {
  const uid_t user = geteuid() == 0 ? kOtherUser : geteuid();
  std::vector<std::tuple<const char*, const char*, bool>> rows = {{"127.0.0.2", "127.0.0.2", false}};
  if (HasIpv6())
    rows.insert(rows.end(),
                {{"[::1]", "::1", false}, {"[::]", "127.0.0.1", false}, {"127.0.0.1", "127.0.0.1", true}});
  for (const auto& [listens_on, calls, is_mapped] : rows) {
    Wire wire(listens_on, calls, user, is_mapped);
    const SocketAddress peer = wire.accepted->peer;
    const SocketAddress own = wire.accepted->own;
    std::ifstream table(peer.ip.is_ipv4() && !is_mapped ? "/proc/net/tcp" : "/proc/net/tcp6");
    EXPECT_EQ(OwnerOfSocket(peer, own), user) << listens_on;
    EXPECT_EQ(OwnerInSocketTable(table, peer, own), user) << listens_on;
    // The kernel reports root for what is left of a closed socket.
    wire.client.reset();
    EXPECT_EQ(OwnerOfSocket(peer, own), std::nullopt) << listens_on;
  }
  const TcpListener listener("127.0.0.1:0");
  EXPECT_EQ(OwnerOfSocket({Ip("127.0.0.1"), static_cast<uint16_t>(listener.port())}, {Ip("127.0.0.1"), 1}),
            std::nullopt);
}

TEST(Gate, LetsInAnotherUserOfThisHostOnlyByAddress) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can make another user's socket";
  const Wire mine("127.0.0.1", "127.0.0.1");
  const Wire theirs("127.0.0.1", "127.0.0.1", kOtherUser);
  const std::tuple<std::vector<std::string>, bool, bool> rows[] = {{{}, true, false},
                                                                   {{"cluster", "10.0.0.0/8"}, true, false},
                                                                   {{"cluster", "127.0.0.1"}, true, true},
                                                                   {{"10.0.0.0/8"}, false, false}};
  for (const auto& [words, admits_mine, admits_theirs] : rows) {
    Access access{.known_addresses = {"127.0.0.1:2222"}};
    access.AllowFrom(words);
    const Gate gate(access);
    EXPECT_EQ(gate.Judge(*mine.accepted) == Status(), admits_mine);
    const Status verdict = gate.Judge(*theirs.accepted).value_or(absl::InternalError("undecided"));
    EXPECT_EQ(verdict.code(), admits_theirs ? Code::kOk : Code::kPermissionDenied);
    EXPECT_EQ(absl::StrContains(verdict.message(), "--allow-from"), !admits_theirs);
  }
}

TEST(Callers, CloseTheOldestStrangerAndNoMember) {
  Callers callers(2);
  std::list<Wire> wires;
  const auto add = [&](const Status& verdict) {
    auto caller = std::make_shared<Caller>(*wires.emplace_back("127.0.0.1", "127.0.0.1").accepted, verdict);
    EXPECT_TRUE(callers.Add(caller));
    return caller;
  };
  const auto member = add({});
  for (int count = 0; count < 3; ++count) add(absl::PermissionDeniedError("no"));
  const auto has_ended = [&](int index, int flags) {
    char byte = 0;
    return recv(std::next(wires.begin(), index)->client->get(), &byte, 1, flags) == 0;
  };
  EXPECT_TRUE(has_ended(1, 0));
  for (const int index : {0, 2, 3}) EXPECT_FALSE(has_ended(index, MSG_DONTWAIT)) << index;
  EXPECT_EQ(callers.Find(member->peer()), member);

  // A second connection from the member's very port would be taken for the member.
  EXPECT_FALSE(callers.Add(
      std::make_shared<Caller>(AcceptedConnection{OwnedSocket(-1), member->peer()}, std::nullopt)));
  EXPECT_TRUE(member->IsConnected());
  wires.pop_front();
  EXPECT_FALSE(member->IsConnected());
}

// A cluster of the hosts 10.0.0.1, "pod" and "other", whose names a test resolves.
class ClusterNames : public ::testing::Test {
 protected:
  using Reply = ClusterHosts::Answer;

  struct Resolver {
    std::mutex mutex;
    // "" is a name that does not exist, and "down" a resolver that fails.
    std::string pod = "10.0.0.2";
    int lookups = 0;
  };

  void Start(std::chrono::milliseconds interval, std::chrono::milliseconds patience) {
    const auto look_up = [state = resolver](const std::string& host) -> std::vector<SocketAddress> {
      const std::lock_guard lock(state->mutex);
      if (host != "pod") return {{Ip("fd00::3")}};
      ++state->lookups;
      if (state->pod.empty()) throw NotFound("no such name");
      if (state->pod == "down") throw Unavailable("no answer");
      return {{Ip(state->pod)}};
    };
    hosts = std::make_shared<ClusterHosts>(std::set<std::string>{"10.0.0.1:1", "pod:1", "pod:2", "other:1"},
                                           HostLookups{look_up, interval, 100ms, patience});
  }
  void TearDown() override { hosts->Stop(); }

  void MovePod(const std::string& address) {
    const std::lock_guard lock(resolver->mutex);
    resolver->pod = address;
  }
  int CountLookups() {
    const std::lock_guard lock(resolver->mutex);
    return resolver->lookups;
  }
  std::future<Reply> Ask(const std::string& ip, bool doubts_names = false) {
    const auto reply = std::make_shared<std::promise<Reply>>();
    hosts->Ask(Ip(ip), doubts_names, [reply](Reply answer) { reply->set_value(answer); });
    return reply->get_future();
  }

  const std::shared_ptr<Resolver> resolver = std::make_shared<Resolver>();
  std::shared_ptr<ClusterHosts> hosts;
};

TEST_F(ClusterNames, FollowAPodThatStartsLateAndMoves) {
  Start(1ms, 60s);
  EXPECT_EQ(Ask("::ffff:10.0.0.1").get(), Reply::kMember);
  EXPECT_EQ(CountLookups(), 0);

  MovePod("");
  std::future<Reply> early = Ask("10.0.0.2");
  EXPECT_EQ(Ask("fd00::3").get(), Reply::kMember);
  ASSERT_TRUE(Eventually([&] { return CountLookups() > 2; }));
  MovePod("10.0.0.2");
  EXPECT_EQ(early.get(), Reply::kMember);
  EXPECT_EQ(Ask("10.0.0.9").get(), Reply::kStranger);

  std::future<Reply> ahead_of_dns = Ask("10.0.0.4", true);
  EXPECT_EQ(Ask("10.0.0.4").get(), Reply::kStranger);
  MovePod("10.0.0.4");
  EXPECT_EQ(ahead_of_dns.get(), Reply::kMember);
  EXPECT_EQ(Ask("10.0.0.2").get(), Reply::kStranger);

  // An old address is dropped even if the new one never calls.
  MovePod("10.0.0.5");
  EXPECT_TRUE(Eventually([&] { return Ask("10.0.0.4").get() == Reply::kStranger; }));
}

TEST_F(ClusterNames, KeepTheirAddressesWhileTheResolverIsDown) {
  Start(1ms, 200ms);
  ASSERT_TRUE(Eventually([&] { return Ask("10.0.0.2").get() == Reply::kMember; }));
  MovePod("down");
  ASSERT_TRUE(Eventually([&] { return !hosts->Has(Ip("10.0.0.2")); }));
  EXPECT_EQ(Ask("10.0.0.2").get(), Reply::kMember);
  EXPECT_EQ(Ask("10.0.0.9").get(), Reply::kUnsure);
}

TEST_F(ClusterNames, AreNotLookedUpForEachStranger) {
  Start(2s, 60s);
  EXPECT_EQ(Ask("10.0.0.9").get(), Reply::kStranger);
  std::vector<std::future<Reply>> crowd(1000);
  for (size_t index = 0; index < crowd.size(); ++index) crowd[index] = Ask(Cat("fd00:1::", index));
  for (std::future<Reply>& reply : crowd) EXPECT_EQ(reply.get(), Reply::kStranger);
  EXPECT_LE(CountLookups(), 3);

  std::future<Reply> waiting = Ask("10.0.0.9", true);
  hosts->Stop();
  EXPECT_EQ(waiting.get(), Reply::kUnsure);
}

}  // namespace
}  // namespace runnel::test
