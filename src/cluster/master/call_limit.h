#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "base/cancellation.h"

namespace runnel {

// A cancellation that fires with any of `causes`, or with DEADLINE_EXCEEDED after `timeout` if that is
// positive. It stops listening once nothing holds it.
std::shared_ptr<Cancellation> LimitCall(std::vector<std::shared_ptr<Cancellation>> causes,
                                        std::chrono::duration<double> timeout);

}  // namespace runnel
