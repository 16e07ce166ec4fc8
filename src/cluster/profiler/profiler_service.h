#pragma once

#include "base/file_access.h"
#include "cluster/rpc/rpc_server.h"

namespace runnel {

// tensorflow.ProfilerService, which TensorBoard's "Capture profile" calls. A profile is written to the
// caller's log folder if `files` allow that, and is otherwise sent back for the caller to write.
void AddProfilerMethods(RpcServer::Methods& methods, const FileAccess& files);

}  // namespace runnel
