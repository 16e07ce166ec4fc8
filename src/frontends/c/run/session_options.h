#pragma once

#include "cluster/transport/access.h"
#include "frontends/c/values/boundary.h"
#include "session/session.h"

struct TF_SessionOptions {
  std::string target;
  runnel::proto::ConfigProto config;
};

namespace runnel::c_api {

// The C API has no place for certificates, so they are named as for the command line, by RUNNEL_TLS_CERT,
// RUNNEL_TLS_KEY and RUNNEL_TLS_CA.
Access AccessFromEnvironment();

std::unique_ptr<ClientSession> OpenSession(const TF_SessionOptions* options);

}  // namespace runnel::c_api
