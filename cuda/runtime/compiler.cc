#include "cuda/runtime/compiler.h"

#include <nvrtc.h>

namespace runnel::cuda {
namespace {

void DestroyProgram(nvrtcProgram program) { nvrtcDestroyProgram(&program); }

void CheckNvrtc(nvrtcResult result, std::string_view log = "") {
  if (result != NVRTC_SUCCESS)
    throw Fault(Fault::Kind::kFailed,
                Text("compiling a kernel failed: ", nvrtcGetErrorString(result), " ", log));
}

}  // namespace

std::string Compile(const std::string& text, int capability) {
  Owned<nvrtcProgram, DestroyProgram> program;
  CheckNvrtc(nvrtcCreateProgram(program.address(), Text(kPreludeText, text).c_str(), "kernel.cu", 0, nullptr,
                                nullptr));
  const std::string target = Text("--gpu-architecture=sm_", capability);
  const char* const options[] = {target.c_str(), "--std=c++17", "--disable-warnings"};
  const nvrtcResult result = nvrtcCompileProgram(program, std::size(options), options);
  size_t size = 0;
  CheckNvrtc(nvrtcGetProgramLogSize(program, &size));
  std::string log(size, '\0');
  CheckNvrtc(nvrtcGetProgramLog(program, log.data()));
  CheckNvrtc(result, std::string_view(log).substr(0, size - 1));
  CheckNvrtc(nvrtcGetCUBINSize(program, &size));
  std::string code(size, '\0');
  CheckNvrtc(nvrtcGetCUBIN(program, code.data()));
  return code;
}

CompiledKernel KernelCache::Get(const KernelSource& source) {
  std::shared_ptr<Library> library = libraries_[source.text].lock();
  if (library == nullptr) {
    std::erase_if(libraries_, [](const auto& entry) { return entry.second.expired(); });
    library = std::make_shared<Library>();
    const std::string code = Compile(source.text, capability_);
    Check(cudaLibraryLoadData(library->address(), code.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
          "loading a kernel");
    libraries_[source.text] = library;
  }
  CompiledKernel compiled{library};
  Check(cudaLibraryGetKernel(&compiled.kernel, *library, source.entry.c_str()), "finding a kernel");
  return compiled;
}

}  // namespace runnel::cuda
