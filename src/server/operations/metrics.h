#pragma once

#include <functional>
#include <memory>
#include <string>

#include "proto/status.pb.h"
#include "transport/access.h"

namespace prometheus {
class Collectable;
class Exposer;
}  // namespace prometheus

namespace runnel {

// Serves /metrics over plain HTTP, to those whom `access` lets in by address.
class MetricsServer {
 public:
  // Throws if it cannot listen on "HOST:PORT".
  MetricsServer(const std::string& address, const Access& access,
                std::function<status::TaskStatus()> describe);
  ~MetricsServer();

 private:
  std::shared_ptr<prometheus::Collectable> source_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace runnel
