#pragma once

#include <mutex>

#include "runtime/resources.h"

namespace runnel {

// A resource variable or a ref variable. Reading copies nothing. A resource variable is copied before an
// update if a reader still holds it. A ref variable's storage is volatile, and is updated in place.
struct Variable : Resource {
  static constexpr std::string_view kKind = "variable";
  // TensorFlow's type names, which keep the two kinds apart.
  static constexpr std::string_view kResourceType = "N10tensorflow3VarE";
  static constexpr std::string_view kRefType = "N10tensorflow9LegacyVarE";

  // Throws FAILED_PRECONDITION if it has no value.
  Tensor Read(const ResourceHandle& handle) const;
  // The value, safe to overwrite. Hold `mutex` until the writes are done.
  Tensor& ValueToUpdate(const ResourceHandle& handle);

  mutable std::mutex mutex;
  Tensor value;
};

}  // namespace runnel
