#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "base/timer.h"
#include "cluster/transport/ip_address.h"

namespace runnel {

struct HostLookups {
  // As LookUpHost.
  std::function<std::vector<SocketAddress>(const std::string& host)> look_up = LookUpHost;
  // The least time from one round of lookups to the next. A large cluster gets more.
  std::chrono::milliseconds interval{250};
  // How long an address that a name had is trusted without a new round.
  std::chrono::milliseconds freshness{1000};
  // How long a question waits for a name to get its address.
  std::chrono::milliseconds patience{10'000};
};

// The addresses of a cluster's hosts. Names are looked up only while a question waits, on threads of their
// own, and at a bounded rate. Thread-safe, and it must be owned by a shared_ptr.
class ClusterHosts : public std::enable_shared_from_this<ClusterHosts> {
 public:
  enum class Answer : uint8_t { kMember, kStranger, kUnsure };
  // Called once, from any thread. It must be brief.
  using Done = std::function<void(Answer)>;

  // Each address is "HOST:PORT".
  explicit ClusterHosts(const std::set<std::string>& addresses, HostLookups lookups = {});

  // Whether `ip` is a member's, as far as is known without a lookup.
  bool Has(const IpAddress& ip) const;
  // An address is a stranger's once every name has resolved to others. With `doubts_names`, such answers may
  // come from a cache that has not seen a move, so the question stays open until its patience ends.
  void Ask(const IpAddress& ip, bool doubts_names, Done done);
  // Answers the open questions, and any later one, with kUnsure. It does not wait for lookups.
  void Stop();

 private:
  using Clock = Timer::Clock;

  struct Name {
    std::string text;
    std::set<IpAddress> addresses;
    Clock::time_point resolved;
  };
  struct Question {
    Done done;
    bool doubts_names;
    std::unique_ptr<Timer> patience;
  };
  // The second counts the questions, so it tells which of them a round began after.
  using Key = std::pair<IpAddress, uint64_t>;

  // Needs the lock.
  bool IsListed(const IpAddress& ip, Clock::time_point resolved_since) const;
  // Answers the open questions for which `answer_for` has one. It takes the lock.
  void Settle(const std::function<std::optional<Answer>(const Key&, const Question&)>& answer_for);
  void GiveUp(const Key& key);
  void RunRounds();
  // Whether the name has an address.
  bool Refresh(Name& name);

  HostLookups lookups_;
  std::set<IpAddress> literals_;

  mutable std::mutex mutex_;
  std::vector<Name> names_;
  std::map<Key, Question> questions_;
  uint64_t questions_asked_ = 0;
  Clock::time_point next_round_;
  bool is_looking_up_ = false;
  bool is_stopped_ = false;
};

}  // namespace runnel
