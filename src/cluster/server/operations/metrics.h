#pragma once

#include <functional>
#include <memory>
#include <string>

#include "cluster/server/operations/http_page.h"
#include "proto/status.pb.h"

namespace runnel {

inline constexpr std::string_view kMetricsType = "text/plain; version=0.0.4; charset=utf-8";

std::string MetricsText(const status::TaskStatus& task);

// Serves /metrics for Prometheus. Throws if it cannot listen on "HOST:PORT".
std::unique_ptr<HttpPage> ServeMetrics(const std::string& address, std::shared_ptr<const Gate> gate,
                                       std::function<std::string()> make);

}  // namespace runnel
