#pragma once

#include <functional>

#include "base/cancellation.h"

namespace runnel {

using StatusCallback = std::function<void(const Status& status)>;

// For a wait that cannot itself be cut short. `done` is called once: by the result, or when `cancellation`
// fires, which may be at once. The cancellation need not live beyond that.
StatusCallback Cancellable(Cancellation& cancellation, StatusCallback done);

}  // namespace runnel
