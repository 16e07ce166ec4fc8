#pragma once

#include "frontends/c/values/boundary.h"
#include "session/session.h"

struct TF_DeviceList {
  std::vector<runnel::proto::DeviceAttributes> devices;
};
