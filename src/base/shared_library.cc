#include "base/shared_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace runnel {

SharedLibrary::SharedLibrary(const char* file, std::string package)
    : package_(std::move(package)), handle_(Checked(dlopen(file, RTLD_NOW))) {}

void* SharedLibrary::Address(const char* name) const { return Checked(dlsym(handle_, name)); }

void* SharedLibrary::Checked(void* result) const {
  if (result == nullptr) throw Unavailable("cannot load a library: ", dlerror(), "; install ", package_);
  return result;
}

}  // namespace runnel
