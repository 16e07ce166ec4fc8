// The ops of queues. Each also has an older form, whose handle is a ref string.
#include <limits>

#include "ops/arguments.h"
#include "ops/array/slice.h"
#include "ops/state/handles.h"
#include "ops/state/queue.h"
#include "ops/state/sequences.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

using enum Queue::Order;

class MakeQueue : public Kernel {
 public:
  explicit MakeQueue(const KernelSetup& setup)
      : handle_(SharedOrPrivateHandle(setup, "N10tensorflow14QueueInterfaceE")) {
    const Attrs& attrs = setup.attrs;
    options_.name = handle_.scalar<ResourceHandle>().name;
    options_.order = setup.op.starts_with("Random")     ? kShuffled
                     : setup.op.starts_with("Padding")  ? kPaddingFifo
                     : setup.op.starts_with("Priority") ? kPriority
                                                        : kFifo;
    options_.dtypes = attrs.TypeList("component_types");
    options_.shapes = attrs.Shapes("shapes");
    if (options_.order == kPriority) {
      options_.dtypes.insert(options_.dtypes.begin(), DType::kInt64);
      if (!options_.shapes.empty()) options_.shapes.insert(options_.shapes.begin(), PartialShape(Shape()));
    }
    options_.capacity =
        attrs.Int("capacity") < 0 ? std::numeric_limits<int32_t>::max() : attrs.Int("capacity");
    Require(!options_.dtypes.empty(), "a queue needs at least one component type");
    Require(options_.shapes.size() == options_.dtypes.size() ||
                (options_.shapes.empty() && options_.order != kPaddingFifo),
            "there are ", options_.shapes.size(), " shapes for ", options_.dtypes.size(), " component types");
    for (const PartialShape& shape : options_.shapes) {
      Require(
          options_.order == kPaddingFifo ? shape.known_rank : shape.IsFullyKnown(), "the component shape ",
          shape,
          " is not known well enough; only a PaddingFIFOQueue takes unknown sizes, and none an unknown rank");
    }
    if (options_.order != kShuffled) return;
    options_.min_after_dequeue = attrs.Int("min_after_dequeue");
    Require(options_.min_after_dequeue >= 0 && options_.min_after_dequeue < options_.capacity,
            "min_after_dequeue must be at least 0 and less than capacity");
    options_.seeds = {attrs.Int("seed"), attrs.Int("seed2")};
    random_ = StreamOfSeeds(options_.seeds.first, options_.seeds.second);
  }

  void Run(KernelContext& c) const override {
    const auto& handle = c.SetOutput(0, handle_).scalar<ResourceHandle>();
    const auto queue =
        LookupOrCreate<Queue>(c, handle, [&] { return std::make_shared<Queue>(options_, random_); });
    const std::string_view difference = Difference(queue->options());
    Require(difference.empty(), "queue '", handle.name, "' exists, and differs in its ", difference,
            "; give each queue its own shared_name");
  }

 private:
  std::string_view Difference(const Queue::Options& existing) const {
    if (existing.order != options_.order) return "kind";
    if (existing.capacity != options_.capacity) return "capacity";
    if (existing.min_after_dequeue != options_.min_after_dequeue) return "min_after_dequeue";
    if (existing.seeds != options_.seeds && options_.seeds != Queue::Options().seeds) return "random seeds";
    if (existing.dtypes != options_.dtypes) return "component types";
    return existing.shapes != options_.shapes ? "component shapes" : "";
  }

  Tensor handle_;
  Queue::Options options_;
  Philox random_;
};

void RejectTimeout(const KernelSetup& setup) {
  if (setup.attrs.Int("timeout_ms") != -1) {
    throw Unimplemented("timeout_ms is not supported, as in TensorFlow; set a timeout on the step");
  }
}

Queue::Callback StatusOnly(AsyncKernel::Done done) {
  return
      [done = std::move(done)](Status status, const std::deque<Queue::Tuple>&) { done(std::move(status)); };
}

class Enqueue : public AsyncKernel {
 public:
  explicit Enqueue(const KernelSetup& setup) : is_many_(setup.op.starts_with("QueueEnqueueMany")) {
    RejectTimeout(setup);
  }

  void Start(KernelContext& c, Done done) const override {
    const auto queue = c.Lookup<Queue>(0);
    const Queue::Options& options = queue->options();
    Require(c.num_inputs() - 1 == std::ssize(options.dtypes), "the queue has ", options.dtypes.size(),
            " components, but ", c.num_inputs() - 1, " are given");
    std::deque<Queue::Tuple> tuples;
    for (int part = 0; part < c.num_inputs() - 1; ++part) {
      const Tensor& given = c.input(part + 1);
      std::vector<Tensor> values = is_many_ ? UnstackElements(given) : std::vector{Stable(given)};
      if (part == 0) tuples.resize(values.size());
      PartialShape expected = options.shapes.empty() ? PartialShape() : options.shapes[part];
      if (options.order == kPriority && part == 0) expected = PartialShape(Shape());
      if (is_many_ && expected.known_rank) expected.dims.insert(expected.dims.begin(), std::ssize(tuples));
      Require(given.dtype() == options.dtypes[part], "Type mismatch in tuple component ", part, ". Expected ",
              options.dtypes[part], ", got ", given.dtype());
      Require(expected.Admits(given.shape()), "Shape mismatch in tuple component ", part, ". Expected ",
              expected, ", got ", given.shape());
      Require(values.size() == tuples.size(), "the components differ in their first dimension");
      for (size_t row = 0; row < values.size(); ++row) tuples[row].push_back(std::move(values[row]));
    }
    queue->Enqueue(std::move(tuples), c.step().cancellation, StatusOnly(std::move(done)));
  }

 private:
  bool is_many_;
};

// One component of several tuples, padded with zeros to the largest size along each unknown axis.
Tensor Batch(const std::deque<Queue::Tuple>& tuples, int part, DType dtype, const PartialShape& declared) {
  std::vector<Tensor> rows;
  PartialShape largest = declared;
  for (int64_t& size : largest.dims) size = std::max<int64_t>(size, 0);
  for (const Queue::Tuple& tuple : tuples) {
    const Tensor& row = rows.emplace_back(tuple[part]);
    for (int axis = 0; axis < row.rank(); ++axis)
      largest.dims[axis] = std::max(largest.dims[axis], row.dim(axis));
  }
  const Shape shape = largest.ToShape();
  for (Tensor& row : rows) {
    if (row.shape() == shape) continue;
    Tensor padded = Tensor::Zeros(dtype, shape);
    WriteRegion(row, BoxIn(shape, Dims(shape.rank(), 0), row.shape().dims()), padded);
    row = std::move(padded);
  }
  return StackElements(rows, dtype, largest);
}

class Dequeue : public AsyncKernel {
 public:
  explicit Dequeue(const KernelSetup& setup)
      : dtypes_(setup.attrs.TypeList("component_types")),
        accepts_fewer_(setup.op.starts_with("QueueDequeueUpTo")) {
    RejectTimeout(setup);
  }

  void Start(KernelContext& c, Done done) const override {
    const auto queue = c.Lookup<Queue>(0);
    Require(queue->options().dtypes == dtypes_, "component_types differ from those of queue '",
            c.handle(0).name, "'");
    const bool is_many = c.num_inputs() > 1;
    Require(
        !is_many || !queue->options().shapes.empty(),
        "DequeueMany and DequeueUpTo require the components to have specified shapes; give the queue shapes");
    const int64_t count = is_many ? CheckSequenceLength(ReadScalarIndex(c.input(1), "n")) : 1;
    queue->Dequeue(
        count, accepts_fewer_, c.step().cancellation,
        [&c, queue, is_many, done = std::move(done)](const Status& status, std::deque<Queue::Tuple> tuples) {
          done(!status.ok() ? status : Capture([&] {
            for (int part = 0; part < c.num_outputs(); ++part) {
              c.SetOutput(part, is_many
                                    ? Batch(tuples, part, c.output_dtype(part), queue->options().shapes[part])
                                    : std::move(tuples[0][part]));
            }
          }));
        });
  }

 private:
  std::vector<DType> dtypes_;
  bool accepts_fewer_;
};

class CloseQueue : public AsyncKernel {
 public:
  explicit CloseQueue(const KernelSetup& setup) : cancels_(setup.attrs.Bool("cancel_pending_enqueues")) {}

  void Start(KernelContext& c, Done done) const override {
    c.Lookup<Queue>(0)->Close(cancels_, c.step().cancellation, StatusOnly(std::move(done)));
  }

 private:
  bool cancels_;
};

void QueueSize(KernelContext& c) {
  c.SetOutput(0, Tensor::Scalar(static_cast<int32_t>(c.Lookup<Queue>(0)->size())));
}
void IsClosed(KernelContext& c) { c.SetOutput(0, Tensor::Scalar(c.Lookup<Queue>(0)->is_closed())); }

}  // namespace

void AddQueueOps(OpRegistry& ops) {
  for (const bool is_old : {false, true}) {
    const char* shape = is_old ? " => {...}" : " => {}";
    const auto maker = [&](std::string_view kind, std::string_view attrs) {
      return Cat("stateful ", kind,
                 is_old ? "Queue() -> (handle: ref string)" : "QueueV2() -> (handle: resource)",
                 " where component_types: list(type), shapes: list(shape) = [], capacity: int = -1, ", attrs,
                 "container: string = '', shared_name: string = ''", shape);
    };
    ops.Add<MakeQueue>(maker("FIFO", ""));
    ops.Add<MakeQueue>(maker("PaddingFIFO", ""));
    ops.Add<MakeQueue>(
        Cat("stateful PriorityQueue", is_old ? "() -> (handle: ref string)" : "V2() -> (handle: resource)",
            " where component_types: list(type) = [], shapes: list(shape), capacity: int = -1, ",
            "container: string = '', shared_name: string = ''", shape));
    ops.Add<MakeQueue>(maker("RandomShuffle", "min_after_dequeue: int = 0, seed: int = 0, seed2: int = 0, "));

    const auto op = [&](std::string_view name, const auto&... rest) {
      return is_old ? Cat("Queue", name, "(handle: ref string", rest...)
                    : Cat("stateful Queue", name, "V2(handle: resource", rest...);
    };
    constexpr std::string_view kPuts =
        ", components: Tcomponents) -> () where Tcomponents: list(type), timeout_ms: int = -1";
    constexpr std::string_view kTakes =
        ") -> (components: component_types) where component_types: list(type), timeout_ms: int = -1 => {...}";
    ops.Add<Enqueue>(op("Enqueue", kPuts));
    ops.Add<Enqueue>(op("EnqueueMany", kPuts));
    ops.Add<Dequeue>(op("Dequeue", kTakes));
    ops.Add<Dequeue>(op("DequeueMany", ", n: int32", kTakes));
    ops.Add<Dequeue>(op("DequeueUpTo", ", n: int32", kTakes));
    ops.Add<CloseQueue>(op("Close", ") -> () where cancel_pending_enqueues: bool = false"));
    ops.Add(op("Size", ") -> (size: int32) => {}"), QueueSize);
    ops.Add(op("IsClosed", ") -> (is_closed: bool) => {}"), IsClosed);
  }
}

}  // namespace runnel
