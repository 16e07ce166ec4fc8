#include "ops/all_ops.h"

#include "ops/array/family.h"
#include "ops/collective/family.h"
#include "ops/control/family.h"
#include "ops/data/family.h"
#include "ops/fused/family.h"
#include "ops/image/family.h"
#include "ops/io/family.h"
#include "ops/linalg/family.h"
#include "ops/math/family.h"
#include "ops/nn/family.h"
#include "ops/quantized/family.h"
#include "ops/random/family.h"
#include "ops/signal/family.h"
#include "ops/sparse/family.h"
#include "ops/state/family.h"
#include "ops/text/family.h"

namespace runnel {

const OpRegistry& AllOps() {
  static const OpRegistry* const registry = [] {
    auto* ops = new OpRegistry;
    AddArrayOps(*ops);
    AddCollectiveOps(*ops);
    AddControlOps(*ops);
    AddDataOps(*ops);
    AddFusedOps(*ops);
    AddImageOps(*ops);
    AddIoOps(*ops);
    AddLinalgOps(*ops);
    AddMathOps(*ops);
    AddNnOps(*ops);
    AddQuantizedOps(*ops);
    AddRandomOps(*ops);
    AddSignalOps(*ops);
    AddSparseOps(*ops);
    AddStateOps(*ops);
    AddTextOps(*ops);
    return ops;
  }();
  return *registry;
}

}  // namespace runnel
