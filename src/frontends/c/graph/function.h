#pragma once

#include "frontends/c/graph/graph.h"
#include "proto/graph.pb.h"

// The message itself, so that what Runnel has no use for is given back as it came.
struct TF_Function {
  runnel::proto::FunctionDef definition;
};

namespace runnel::c_api {

FunctionSpec SpecOf(const TF_Function* function);

}  // namespace runnel::c_api
