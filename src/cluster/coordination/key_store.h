#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "cluster/rpc/service.h"

namespace runnel::coordination {

inline constexpr size_t kMaxKeyBytes = 4096;
inline constexpr size_t kMaxStoreBytes = 256 << 20;
inline constexpr size_t kMaxKeyWaiters = 65'536;

// The leader's keys and values. A key is a path, in which extra slashes do not count. Thread-safe, and owned
// by a shared_ptr.
class KeyStore : public std::enable_shared_from_this<KeyStore> {
 public:
  // Each answers its call, now or later, or throws.
  void InsertKeyValue(const Call& call);
  void GetKeyValue(const Call& call);
  void TryGetKeyValue(const Call& call);
  void GetKeyValueDir(const Call& call);
  void DeleteKeyValue(const Call& call);

 private:
  using Values = std::map<std::string, std::string>;
  // The path, and a number of the wait's own.
  using WaiterId = std::pair<std::string, uint64_t>;
  struct Waiter {
    Call call;
    std::string key;
  };

  // Both need the lock.
  std::pair<Values::iterator, Values::iterator> Under(const std::string& path);
  void Erase(Values::iterator first, Values::iterator last);

  std::mutex mutex_;
  Values values_;
  size_t bytes_ = 0;
  std::map<WaiterId, Waiter> waiters_;
  uint64_t waits_ = 0;
};

}  // namespace runnel::coordination
