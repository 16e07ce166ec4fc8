#pragma once

#include <functional>
#include <memory>
#include <string>

#include "cluster/server/operations/http_page.h"
#include "proto/status.pb.h"

namespace runnel {

// Serves /metrics for Prometheus. Throws if it cannot listen on "HOST:PORT".
std::unique_ptr<HttpPage> ServeMetrics(const std::string& address, std::shared_ptr<const Gate> gate,
                                       std::function<status::TaskStatus()> describe);

}  // namespace runnel
