#pragma once

#include <chrono>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "base/object_storage/http.h"

namespace runnel {

// What S3 and Cloud Storage do differently. Both speak S3's XML protocol. Thread-safe.
class StorageProvider {
 public:
  virtual ~StorageProvider() = default;

  // Puts the bucket's address before the request's URL, and adds who asks and a checksum of the body.
  virtual void Complete(const std::string& bucket, HttpRequest& request) = 0;
  // Returns whether it has learnt something from a refusal, such as the bucket's region.
  virtual bool Learn(const std::string& /*bucket*/, const HttpResponse& /*refusal*/) { return false; }
  // Before the names of its own headers.
  virtual std::string_view header_prefix() const = 0;
  // A larger object is copied in parts.
  virtual uint64_t largest_copy() const = 0;
  // What to do about a refusal.
  virtual std::string_view credentials_advice() const = 0;
};

StorageProvider& AmazonStorage();
StorageProvider& GoogleStorage();

// A cloud machine's own identity is used only if the user asks for it.
inline bool MayAskInstanceMetadata() { return FromEnvironment("RUNNEL_INSTANCE_METADATA") == "1"; }

// Credentials that are found again when they are about to lapse, so that files may be rotated too.
template <class T>
class Renewed {
 public:
  // `find` may shorten the lifetime.
  T Get(const std::function<T(std::chrono::seconds& lifetime)>& find) {
    const std::lock_guard lock(mutex_);
    const auto now = std::chrono::steady_clock::now();
    if (!value_ || now >= renewal_) {
      std::chrono::seconds lifetime(480);
      value_ = find(lifetime);
      renewal_ = now + lifetime / 2;
    }
    return *value_;
  }

  void Forget() {
    const std::lock_guard lock(mutex_);
    value_.reset();
  }

 private:
  std::mutex mutex_;
  std::optional<T> value_;
  std::chrono::steady_clock::time_point renewal_;
};

}  // namespace runnel
