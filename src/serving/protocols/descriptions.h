#pragma once

// What the protocols tell about models, whether over gRPC or REST.

#include "proto/serving.pb.h"
#include "serving/protocols/host.h"

namespace runnel::serving {

void DescribeVersion(const Servable& servable, std::string_view signature, wire::ModelSpec& spec);
wire::GetModelStatusResponse DescribeStatus(const ModelReport& model);
wire::ServerStatus DescribeServer(const Host& host);

}  // namespace runnel::serving
