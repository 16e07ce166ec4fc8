#include <climits>

#include "base/error.h"
#include "base/paths.h"
#include "formats/checkpoint_index_proto.h"
#include "formats/checkpoint_writer.h"
#include "formats/tensor_proto.h"

namespace runnel {
namespace {

template <class Stored, class List>
void CopyToList(const Tensor& tensor, List& list) {
  const auto* first = static_cast<const Stored*>(tensor.raw());
  list.Add(first, first + tensor.byte_size() / sizeof(Stored));
}

// TensorFlow reads V1's values only from the typed lists.
void StoreValues(const Tensor& tensor, proto::TensorProto& message) {
  using enum DType;
  switch (tensor.dtype()) {
    case kFloat:
      return CopyToList<float>(tensor, *message.mutable_float_val());
    case kDouble:
      return CopyToList<double>(tensor, *message.mutable_double_val());
    case kComplex64:
      return CopyToList<float>(tensor, *message.mutable_scomplex_val());
    case kComplex128:
      return CopyToList<double>(tensor, *message.mutable_dcomplex_val());
    case kHalf:
      return CopyToList<uint16_t>(tensor, *message.mutable_half_val());
    case kBool:
      return CopyToList<bool>(tensor, *message.mutable_bool_val());
    case kInt64:
      return CopyToList<int64_t>(tensor, *message.mutable_int64_val());
    case kInt32:
    case kQInt32:
      return CopyToList<int32_t>(tensor, *message.mutable_int_val());
    case kInt16:
      return CopyToList<int16_t>(tensor, *message.mutable_int_val());
    case kUInt16:
      return CopyToList<uint16_t>(tensor, *message.mutable_int_val());
    case kInt8:
    case kQInt8:
      return CopyToList<int8_t>(tensor, *message.mutable_int_val());
    case kUInt8:
    case kQUInt8:
      return CopyToList<uint8_t>(tensor, *message.mutable_int_val());
    case kString:
      for (const std::string& text : tensor.span<std::string>()) message.add_string_val(text);
      return;
    default:
      throw Unimplemented("a V1 checkpoint cannot hold ", tensor.dtype(), "; save a V2 checkpoint");
  }
}

std::string SerializeSlice(const TensorToSave& tensor, const TensorSlice& slice) {
  const auto check_size = [&](size_t bytes) {
    Require(bytes < INT_MAX, "tensor '", tensor.name,
            "' is too large to serialize in V1; save a V2 checkpoint");
  };
  check_size(tensor.value.byte_size());
  proto::SavedTensorSlices row;
  row.mutable_data()->set_name(tensor.name);
  SliceToProto(slice, *row.mutable_data()->mutable_slice());
  StoreValues(tensor.value, *row.mutable_data()->mutable_data());
  check_size(row.ByteSizeLong());
  return row.SerializeAsString();
}

}  // namespace

void WriteV1Checkpoint(const std::string& path, const std::vector<TensorToSave>& tensors,
                       const FileAccess& files) {
  proto::SavedTensorSlices header;
  header.mutable_meta()->mutable_versions()->set_producer(1);
  std::map<std::string, proto::SavedSliceMeta*> described;
  std::map<std::string, std::string> rows;
  for (const TensorToSave& tensor : tensors) {
    const TensorSlice slice = tensor.slice.value_or(TensorSlice::Whole(tensor.value.shape()));
    Require(slice.shape() == tensor.value.shape(), "the slice of '", tensor.name, "' has shape ",
            slice.shape(), " but its value has shape ", tensor.value.shape());
    proto::SavedSliceMeta*& meta = described[tensor.name];
    if (meta == nullptr) {
      meta = header.mutable_meta()->add_tensor();
      meta->set_name(tensor.name);
      meta->set_type(DTypeToProto(tensor.value.dtype()));
      ShapeToProto(slice.full_shape, *meta->mutable_shape());
    }
    Require(meta->type() == DTypeToProto(tensor.value.dtype()) &&
                ShapeFromProto(meta->shape()) == slice.full_shape,
            "the slices of tensor '", tensor.name, "' disagree about its dtype or shape");
    SliceToProto(slice, *meta->add_slice());
    Require(rows.emplace(SliceKey(tensor.name, slice), SerializeSlice(tensor, slice)).second, "tensor '",
            tensor.name, "' is saved twice; give each tensor its own name, and each part its own slice");
  }
  rows[""] = header.SerializeAsString();
  const std::string checked = PrepareToReplace(path, files);
  WriteFileAtomically(checked, SerializeSortedTable(rows), WriteMode::kReplaceName);
  InContext([&] { FileSystemFor(checked).FlushFolder(FolderOf(checked)); }, "'", path, "'");
}

}  // namespace runnel
