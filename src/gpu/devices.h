#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "gpu/gpu_destination.h"

namespace runnel {

namespace proto {
class ConfigProto;
}

using Gpus = std::vector<std::shared_ptr<const GpuDestination>>;

// Loads librunnel_cuda.so, or the file that RUNNEL_CUDA_LIBRARY names. FAILED_PRECONDITION says what is
// missing.
const cuda::Engine& LoadCudaEngine();

// The devices GPU:0, GPU:1... as gpu_options and device_count describe them. `precision` is "tf32" or "half",
// and anything else means float.
Gpus OpenGpus(const cuda::Engine& engine, const proto::ConfigProto& config, std::string_view precision);

// For a server, which does without: none if the machine has no NVIDIA driver, or CUDA cannot be used.
Gpus OpenGpusIfAny(const proto::ConfigProto& config, std::string_view precision);

}  // namespace runnel
