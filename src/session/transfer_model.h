#pragma once

#include <string>

#include "formats/gti.h"
#include "formats/model_file.h"
#include "formats/rewrite_config.h"
#include "session/model_interface.h"

namespace runnel {

// Freezes and optimises a model, and lowers all of it. Each input must have a dtype and a whole shape. Throws
// an Error that names any node that cannot move.
Tables TransferModel(const ModelFile& file, const ModelInterface& interface, const std::string& checkpoint,
                     RewriteConfig rewrites);

}  // namespace runnel
