#pragma once

#include <map>
#include <thread>

#include "frontends/c/eager/runtime.h"
#include "tensorflow/c/eager/c_api_experimental.h"

struct TFE_Context {
  runnel::c_api::EagerRuntime runtime;
  // They are only kept to be given back.
  const TFE_ContextDevicePlacementPolicy policy;
  std::mutex mutex = {};
  std::map<std::thread::id, TFE_ContextDevicePlacementPolicy> policies_of_threads = {};
};
