#pragma once

#include "base/file_system.h"
#include "base/object_storage/object.h"

namespace runnel {

// Reads by ranges, several at once and ahead of a reader that goes straight on. If the object is replaced
// meanwhile, that is DATA_LOSS.
std::unique_ptr<FileReader> ReadObject(Object object);

}  // namespace runnel
