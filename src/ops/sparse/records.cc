// Sparse tensors as records of three boxes each, which queues and batches can carry.

#include <algorithm>
#include <unordered_map>

#include "ops/sparse/boxes.h"
#include "ops/sparse/entries.h"
#include "ops/state/handles.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

Tensor RecordOfWhole(const KernelContext& c, DType dtype) {
  return BoxSparse(WithRank(c.input(0), 2, "the indices"), WithRank(c.input(1), 1, "the values"),
                   WithRank(c.input(2), 1, "the dense shape"), dtype);
}

Tensor RecordsOfRows(const KernelContext& c, DType dtype) {
  const SparseEntries x(c, 0);
  Require(x.indices.rank > 1, "Rank of input SparseTensor should be > 1, but its shape is ", x.shape);
  x.CheckCanonical();
  Tensor boxes(dtype, {x.shape[0], 3});
  const Tensor shape = SliceRows(c.input(2), 1, x.indices.rank);
  for (int64_t row = 0, last = 0; row < x.shape[0]; ++row) {
    const int64_t first = last;
    while (last < x.indices.count && x.indices[last][0] == row) ++last;
    Tensor indices(DType::kInt64, {last - first, x.indices.rank - 1});
    int64_t* out = indices.mutable_data<int64_t>();
    for (int64_t i = first; i < last; ++i) out = std::copy(x.indices[i].begin() + 1, x.indices[i].end(), out);
    Box(indices, boxes, 3 * row);
    Box(SliceRows(x.values, first, last), boxes, 3 * row + 1);
    Box(shape, boxes, 3 * row + 2);
  }
  return boxes;
}

// Stacks the tensors along the leading axes of their records, and pads them to the largest.
void Stack(KernelContext& c, const Tensor& boxes) {
  WithRankAtLeast(boxes, 1, "serialized_sparse");
  Require(boxes.shape().back() == 3 && boxes.elements() > 0,
          "Serialized sparse should have 3 as the last dimension and not be empty, but has shape ",
          boxes.shape());
  const int outer = boxes.rank() - 1;
  Dims shape(boxes.shape().begin(), boxes.shape().end() - 1);
  Dims place(outer);
  Dims indices;
  std::vector<Tensor> values;
  for (int64_t record = 0; 3 * record < boxes.elements(); ++record) {
    const SparseEntries part(Unbox(boxes, 3 * record), Unbox(boxes, 3 * record + 1),
                             Unbox(boxes, 3 * record + 2));
    Require(part.values.dtype() == c.output_dtype(1), "Requested SparseTensor of type ", c.output_dtype(1),
            " but SparseTensor[", record, "].values.dtype() == ", part.values.dtype());
    if (record == 0) shape.resize(outer + part.shape.size());
    Require(shape.size() == outer + part.shape.size(),
            "Inconsistent shape across SparseTensors: rank prior to SparseTensor[", record,
            "] was: ", shape.size() - outer, " but rank of SparseTensor[", record,
            "] is: ", part.shape.size());
    for (size_t i = 0; i < part.shape.size(); ++i)
      shape[outer + i] = std::max(shape[outer + i], part.shape[i]);
    for (int64_t i = 0; i < part.indices.count; ++i) {
      indices.insert(indices.end(), place.begin(), place.end());
      indices.insert(indices.end(), part.indices[i].begin(), part.indices[i].end());
    }
    values.push_back(part.values);
    for (int axis = outer - 1; axis >= 0 && ++place[axis] == shape[axis]; --axis) place[axis] = 0;
  }
  SetSparseOutput(c, indices, JoinElements(c.output_dtype(1), values), shape);
}

void SerializeSparse(KernelContext& c) { c.SetOutput(0, RecordOfWhole(c, c.output_dtype(0))); }
void SerializeManySparse(KernelContext& c) { c.SetOutput(0, RecordsOfRows(c, c.output_dtype(0))); }
void DeserializeSparse(KernelContext& c) { Stack(c, c.input(0)); }

// Records that wait under a number until they are taken.
struct RecordStore : Resource {
  static constexpr std::string_view kKind = "sparse tensors map";

  std::mutex mutex;
  int64_t next = 0;
  std::unordered_map<int64_t, Tensor> records;
};

class UseRecordStore : public Kernel {
 public:
  explicit UseRecordStore(const KernelSetup& setup)
      : store_(SharedHandle(setup, "tensorflow::SparseTensorsMap")), op_(setup.op) {}

  void Run(KernelContext& c) const override {
    const auto& handle = store_.scalar<ResourceHandle>();
    const auto store =
        ResourceAs<RecordStore>(c.Slot(handle)->SetIfEmpty(std::make_shared<RecordStore>()), handle);
    if (op_.starts_with("Take")) return Stack(c, Take(*store, ReadIndexVector(c.input(0), "sparse_handles")));
    const Tensor boxes = (op_.starts_with("AddMany") ? RecordsOfRows : RecordOfWhole)(c, DType::kVariant);
    const std::span<int64_t> numbers =
        c.Allocate(0, boxes.shape().Sub(0, boxes.rank() - 1)).mutable_span<int64_t>();
    const std::lock_guard lock(store->mutex);
    for (int64_t i = 0; i < std::ssize(numbers); ++i) {
      numbers[i] = store->next++;
      store->records[numbers[i]] = boxes.View(3 * i, {3}).Clone();
    }
  }

 private:
  // Takes all or none.
  static Tensor Take(RecordStore& store, const Dims& numbers) {
    Tensor boxes(DType::kVariant, {std::ssize(numbers), 3});
    const std::lock_guard lock(store.mutex);
    for (int64_t i = 0; i < std::ssize(numbers); ++i) {
      const auto found = store.records.find(numbers[i]);
      Require(found != store.records.end(), "Unable to find SparseTensor: ", numbers[i],
              "; each can be taken once, under the shared_name that it was added with");
      CopyElements(found->second, 0, boxes, 3 * i, 3);
    }
    for (const int64_t number : numbers) store.records.erase(number);
    return boxes;
  }

  Tensor store_;
  std::string op_;
};

}  // namespace

#define RUNNEL_SERIALIZE(name)                                                                            \
  name "(sparse_indices: int64, sparse_values: T, sparse_shape: int64) -> (serialized_sparse: out_type) " \
       "where T: type, out_type: type = string"
#define RUNNEL_STORE ": type, container: string = '', shared_name: string = ''"

void AddSparseRecordOps(OpRegistry& ops) {
  ops.Add(RUNNEL_SERIALIZE("SerializeSparse") " => {3}", SerializeSparse);
  ops.Add(RUNNEL_SERIALIZE("SerializeManySparse") " => {? 3}", SerializeManySparse);
  ops.Add(
      "DeserializeSparse(serialized_sparse: Tserialized) -> (sparse_indices: int64, sparse_values: dtype, "
      "sparse_shape: int64) where dtype: type, Tserialized: type = string => {? ?} {?}",
      DeserializeSparse);
  ops.Add(
      "DeserializeManySparse(serialized_sparse: string) -> (sparse_indices: int64, sparse_values: dtype, "
      "sparse_shape: int64) where dtype: type => {? ?} {?}",
      DeserializeSparse);
  ops.Add<UseRecordStore>(
      "stateful AddSparseToTensorsMap(sparse_indices: int64, sparse_values: T, sparse_shape: int64) "
      "-> (sparse_handle: int64) where T" RUNNEL_STORE " => {}");
  ops.Add<UseRecordStore>(
      "stateful AddManySparseToTensorsMap(sparse_indices: int64, sparse_values: T, sparse_shape: int64) "
      "-> (sparse_handles: int64) where T" RUNNEL_STORE " => {*c[0]}");
  ops.Add<UseRecordStore>(
      "stateful TakeManySparseFromTensorsMap(sparse_handles: int64) "
      "-> (sparse_indices: int64, sparse_values: dtype, sparse_shape: int64) where dtype" RUNNEL_STORE
      " => {? ?} {?}");
}

}  // namespace runnel
