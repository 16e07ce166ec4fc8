#include "cluster/rpc/gate/cluster_hosts.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "base/error.h"
#include "base/own_thread.h"

namespace runnel {
namespace {

// Whoever asks, the resolver gets at most 250 lookups a second.
constexpr std::chrono::milliseconds kIntervalPerName(4);
constexpr size_t kMostLookupsAtOnce = 8;
constexpr size_t kMostOpenQuestions = 4096;

}  // namespace

ClusterHosts::ClusterHosts(const std::set<std::string>& addresses, HostLookups lookups)
    : lookups_(std::move(lookups)) {
  std::set<std::string> names;
  for (const std::string& address : addresses) {
    if (const std::optional<IpAddress> ip = IpAddress::Parse(HostOf(address))) {
      literals_.insert(*ip);
    } else if (!IsLoopback(address)) {
      names.insert(HostOf(address));
    }
  }
  for (const std::string& name : names) names_.push_back({name});
  lookups_.interval = std::max(lookups_.interval, kIntervalPerName * std::ssize(names_));
}

bool ClusterHosts::IsListed(const IpAddress& ip, Clock::time_point resolved_since) const {
  return literals_.contains(ip) || std::ranges::any_of(names_, [&](const Name& name) {
           return name.resolved >= resolved_since && name.addresses.contains(ip);
         });
}

bool ClusterHosts::Has(const IpAddress& ip) const {
  const std::lock_guard lock(mutex_);
  return IsListed(ip, Clock::now() - lookups_.freshness);
}

void ClusterHosts::Ask(const IpAddress& ip, bool doubts_names, Done done) {
  if (Has(ip)) return done(Answer::kMember);
  std::unique_lock lock(mutex_);
  if (names_.empty()) {
    lock.unlock();
    return done(Answer::kStranger);
  }
  // A member keeps its old address while the resolver is slow, and so does not wait for long.
  const bool was_member = IsListed(ip, Clock::time_point::min());
  const bool has_room = !is_stopped_ && questions_.size() < kMostOpenQuestions;
  if (has_room && !is_looking_up_) {
    is_looking_up_ =
        Capture([&] {
          StartThread("runnel-resolver", [self = shared_from_this()] { self->RunRounds(); }).detach();
        }).ok();
  }
  if (!has_room || !is_looking_up_) {
    lock.unlock();
    return done(was_member ? Answer::kMember : Answer::kUnsure);
  }
  const Key key(ip, questions_asked_++);
  auto patience = std::make_unique<Timer>(was_member ? lookups_.freshness : lookups_.patience,
                                          [weak = weak_from_this(), key] {
                                            if (const auto self = weak.lock()) self->GiveUp(key);
                                          });
  questions_.emplace(key, Question{std::move(done), doubts_names, std::move(patience)});
}

void ClusterHosts::GiveUp(const Key& key) {
  std::unique_lock lock(mutex_);
  const auto question = questions_.extract(key);
  const bool was_member = IsListed(key.first, Clock::time_point::min());
  lock.unlock();
  if (!question.empty()) question.mapped().done(was_member ? Answer::kMember : Answer::kUnsure);
}

void ClusterHosts::Settle(
    const std::function<std::optional<Answer>(const Key&, const Question&)>& answer_for) {
  std::vector<std::pair<Done, Answer>> settled;
  std::unique_lock lock(mutex_);
  for (auto next = questions_.begin(); next != questions_.end();) {
    const std::optional<Answer> answer = answer_for(next->first, next->second);
    if (answer) settled.emplace_back(std::move(next->second.done), *answer);
    next = answer ? questions_.erase(next) : std::next(next);
  }
  lock.unlock();
  for (const auto& [done, answer] : settled) done(answer);
}

void ClusterHosts::Stop() {
  std::unique_lock lock(mutex_);
  is_stopped_ = true;
  lock.unlock();
  Settle([](const Key&, const Question&) { return Answer::kUnsure; });
}

bool ClusterHosts::Refresh(Name& name) {
  std::set<IpAddress> addresses;
  const Status status = Capture([&] {
    for (const SocketAddress& address : lookups_.look_up(name.text)) addresses.insert(address.ip);
  });
  // A resolver that is down says nothing about the name.
  if (!status.ok() && status.code() != Code::kNotFound) return false;
  std::unique_lock lock(mutex_);
  name.addresses = addresses;
  name.resolved = Clock::now();
  lock.unlock();
  Settle([&](const Key& key, const Question&) {
    return addresses.contains(key.first) ? std::optional(Answer::kMember) : std::nullopt;
  });
  return status.ok();
}

void ClusterHosts::RunRounds() {
  std::unique_lock lock(mutex_);
  while (!questions_.empty()) {
    if (const Clock::time_point start = next_round_; Clock::now() < start) {
      lock.unlock();
      std::this_thread::sleep_until(start);
      lock.lock();
      continue;
    }
    next_round_ = Clock::now() + lookups_.interval;
    const uint64_t asked_before = questions_asked_;
    lock.unlock();

    std::atomic<size_t> next = 0;
    std::atomic<size_t> resolved = 0;
    const auto refresh = [&] {
      for (size_t index = next++; index < names_.size(); index = next++) resolved += Refresh(names_[index]);
    };
    std::vector<std::jthread> helpers;
    // With fewer threads the round only takes longer.
    Capture([&] {
      while (helpers.size() + 1 < std::min(names_.size(), kMostLookupsAtOnce)) helpers.emplace_back(refresh);
    }).IgnoreError();
    refresh();
    helpers.clear();

    Settle([&](const Key& key, const Question& question) {
      const bool is_sure = resolved == names_.size() && key.second < asked_before && !question.doubts_names;
      return is_sure ? std::optional(Answer::kStranger) : std::nullopt;
    });
    lock.lock();
  }
  is_looking_up_ = false;
}

}  // namespace runnel
