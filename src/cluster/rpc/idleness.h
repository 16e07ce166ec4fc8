#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <vector>

namespace runnel {

class Caller;

// The connections by which a client has used something. Not thread-safe.
class Users {
 public:
  // Null, for a call from this process, adds nothing.
  void Add(const std::shared_ptr<const Caller>& caller);
  bool AnyIsConnected() const;

 private:
  std::vector<std::weak_ptr<const Caller>> callers_;
};

// How long something has gone unused, as told by checks now and then. It is in use for as long as a caller
// that has used it is connected. Using it reads no clock. Not thread-safe.
class Idleness {
 public:
  void Use(const std::shared_ptr<const Caller>& caller = nullptr);
  const Users& users() const { return users_; }

  // Whether every check for `limit` has found it unused.
  bool HasLasted(std::chrono::duration<double> limit, bool is_in_use);

 private:
  Users users_;
  std::optional<std::chrono::steady_clock::time_point> since_;
};

}  // namespace runnel
