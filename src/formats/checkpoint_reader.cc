#include "formats/checkpoint_reader.h"

#include <algorithm>

#include "base/error.h"
#include "formats/checkpoint_source.h"

namespace runnel {
namespace {

// The part of a saved piece that was asked for.
struct Share {
  const SavedTensor::Piece* piece;
  TensorSlice box;
};

int MostFinelyCutAxis(const std::vector<Share>& shares, const Shape& shape) {
  std::vector<double> layers(shape.rank());
  for (const Share& share : shares) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      layers[axis] += static_cast<double>(share.box.length(axis)) / static_cast<double>(shape[axis]);
    }
  }
  return static_cast<int>(std::min_element(layers.begin(), layers.end()) - layers.begin());
}

// Sweeps along one axis, so that thousands of partitions are not compared pair by pair.
bool AnyOverlap(std::vector<Share>& shares, const Shape& shape) {
  if (shape.rank() == 0 || shares.size() < 2) return shares.size() > 1;
  const int axis = MostFinelyCutAxis(shares, shape);
  const auto start = [&](const Share& share) { return share.box.extents[axis].start; };
  std::sort(shares.begin(), shares.end(),
            [&](const Share& a, const Share& b) { return start(a) < start(b); });
  for (auto first = shares.begin(); first != shares.end(); ++first) {
    const int64_t end = start(*first) + first->box.length(axis);
    for (auto second = first + 1; second != shares.end() && start(*second) < end; ++second) {
      if (Intersect(first->box, second->box)) return true;
    }
  }
  return false;
}

Tensor Assemble(const SavedTensor& saved, const TensorSlice& wanted, const std::string& subject) {
  const Shape shape = wanted.shape();
  std::vector<Share> shares;
  int64_t covered = 0;
  for (const SavedTensor::Piece& piece : saved.pieces) {
    std::optional<TensorSlice> box = Intersect(piece.slice, wanted);
    if (!box) continue;
    covered += box->shape().elements();
    shares.push_back({&piece, std::move(*box)});
  }
  if (AnyOverlap(shares, shape))
    throw DataLoss("the slices of ", subject, " overlap", kDamagedCheckpointRemedy);
  if (covered != shape.elements()) {
    throw NotFound("the slices of ", subject, " hold ", covered, " of the ", shape.elements(),
                   " elements asked for; restore from the merged checkpoint");
  }
  if (shares.size() == 1 && shares[0].piece->slice.shape() == shape) return shares[0].piece->load();
  Tensor result(saved.dtype, shape);
  for (const Share& share : shares)
    CopyBox(share.box, share.piece->slice, share.piece->load(), wanted, result);
  result.CountText();
  return result;
}

}  // namespace

CheckpointReader::CheckpointReader(const std::string& prefix, const FileAccess& files)
    : prefix_(prefix), source_(CheckpointSource::Open(prefix, files)) {}

CheckpointReader::~CheckpointReader() = default;

std::vector<CheckpointTensor> CheckpointReader::List() const {
  std::vector<CheckpointTensor> tensors;
  for (const std::string& name : source_->Names()) {
    if (const auto saved = source_->Find(name)) tensors.push_back({name, saved->dtype, saved->shape});
  }
  return tensors;
}

Tensor CheckpointReader::Read(const std::string& name, const std::optional<TensorSlice>& slice) const {
  const std::optional<SavedTensor> saved = source_->Find(name);
  if (!saved) {
    const std::vector<std::string> names = source_->Names();
    throw NotFound("key ", name, " not found in checkpoint '", prefix_, "'; ",
                   SuggestNames(name, {names.begin(), names.end()}));
  }
  const TensorSlice wanted = slice.value_or(TensorSlice::Whole(saved->shape));
  Require(wanted.full_shape == saved->shape, "checkpoint '", prefix_, "' holds '", name, "' with shape ",
          saved->shape, ", not ", wanted.full_shape, "; use the graph that saved it");
  return Assemble(*saved, wanted, Cat("'", name, "' in checkpoint '", prefix_, "'"));
}

}  // namespace runnel
