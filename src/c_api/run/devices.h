#pragma once

#include "c_api/values/boundary.h"
#include "client/session.h"

struct TF_DeviceList {
  std::vector<runnel::proto::DeviceAttributes> devices;
};
