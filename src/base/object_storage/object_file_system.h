#pragma once

#include "base/file_system.h"

namespace runnel {

// s3:// and gs://. A folder exists while any key lies under it.
FileSystem& ObjectFileSystem();

}  // namespace runnel
