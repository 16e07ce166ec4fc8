#pragma once

#include "base/file_system.h"

namespace runnel {

// The machine's own files, by plain path or by file:// URL.
FileSystem& LocalFileSystem();

}  // namespace runnel
