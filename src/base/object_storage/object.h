#pragma once

#include <functional>
#include <future>
#include <string>

#include "base/object_storage/provider.h"

namespace runnel {

// A key in a bucket, which need not exist. Every error names it.
class Object {
 public:
  // From "s3://BUCKET/KEY" or "gs://BUCKET/KEY". The key is freed of ".", ".." and repeated slashes.
  explicit Object(const std::string& path);

  // Empty for the bucket itself.
  const std::string& key() const { return key_; }
  std::string path() const;
  Object Bucket() const;
  StorageProvider& provider() const { return *provider_; }
  // "/BUCKET/KEY", as a copy names its source.
  std::string AsSource() const;

  // The request's URL is its query, whose names must be in order and each have "=", for the signature. Any
  // failure but the status `tolerated` is "cannot ACTION 'PATH': ...". With no action the caller says so.
  HttpResponse Ask(std::string_view action, HttpRequest request, int tolerated = 0) const;

 private:
  std::string EscapedKey() const;

  StorageProvider* provider_;
  std::string scheme_;
  std::string bucket_;
  std::string key_;
};

// Runs a request on a thread of its own, or here if there is none to spare.
std::shared_future<std::string> InBackground(std::function<std::string()> request);

}  // namespace runnel
