#pragma once

// What a SavedModel has beyond its MetaGraph: a checkpoint, assets and init ops, found as
// tf.saved_model.load finds them.

#include <string>

#include "formats/model_file.h"
#include "proto/model.pb.h"

namespace runnel {

// `model` already holds the graph and the saver. A restore op that misses variables gets nodes for them.
void ReadSavedModelParts(const proto::MetaGraphDef& meta, const std::string& folder, ModelFile& model);

// Throws FAILED_PRECONDITION if the file only stands for one that Git LFS has not fetched.
void RefuseLfsPointer(const std::string& path);

}  // namespace runnel
