#pragma once

#include "base/file_system.h"
#include "base/object_storage/object.h"

namespace runnel {

// The object appears whole at Commit. A large one leaves in parts, several at once, as it is written.
std::unique_ptr<FileWriter> WriteObject(Object object);
// An object cannot grow, so each Publish or Commit sends all of it again.
std::unique_ptr<FileWriter> GrowObject(Object object, std::string beginning);
// Within the store.
void CopyObject(const Object& from, const Object& to);

}  // namespace runnel
