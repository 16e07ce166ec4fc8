// A barrier gathers the components of tuples by key, and hands out the complete ones, oldest first.
#include <algorithm>
#include <limits>
#include <map>

#include "base/memory_limit.h"
#include "ops/arguments.h"
#include "ops/state/handles.h"
#include "ops/state/monitor.h"
#include "ops/state/sequences.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

struct Barrier : Monitor {
  static constexpr std::string_view kKind = "barrier";

  struct Tuple {
    // Of the insertion that first named the key.
    int64_t index = 0;
    std::string key;
    std::vector<Tensor> values;
    // For both copies of the key.
    std::shared_ptr<MemoryCharge> charge = std::make_shared<MemoryCharge>();
  };

  std::vector<DType> dtypes;
  // One for each dtype, or none at all.
  std::vector<PartialShape> shapes;
  std::map<std::string, Tuple> incomplete;
  std::multimap<int64_t, Tuple> ready;
  int64_t next_index = std::numeric_limits<int64_t>::min();
  bool is_closed = false;
  bool is_cancelled = false;
};

class MakeBarrier : public Kernel {
 public:
  explicit MakeBarrier(const KernelSetup& setup)
      : handle_(SharedOrPrivateHandle(setup, "N10tensorflow7barrier7BarrierE")),
        dtypes_(setup.attrs.TypeList("component_types")),
        shapes_(setup.attrs.Shapes("shapes")) {
    Require(shapes_.empty() || shapes_.size() == dtypes_.size(), "there are ", shapes_.size(), " shapes for ",
            dtypes_.size(), " component types");
    Require(setup.attrs.Int("capacity") == -1, "a barrier has no bound; leave capacity at -1");
  }

  void Run(KernelContext& c) const override {
    const auto& handle = c.SetOutput(0, handle_).scalar<ResourceHandle>();
    const auto barrier = LookupOrCreate<Barrier>(c, handle, [&] {
      auto fresh = std::make_shared<Barrier>();
      fresh->dtypes = dtypes_;
      fresh->shapes = shapes_;
      return fresh;
    });
    Require(barrier->dtypes == dtypes_ && barrier->shapes == shapes_, "barrier '", handle.name,
            "' exists with other component ", barrier->dtypes != dtypes_ ? "types" : "shapes",
            "; give each barrier its own shared_name");
  }

 private:
  Tensor handle_;
  std::vector<DType> dtypes_;
  std::vector<PartialShape> shapes_;
};

// An op that acts on the barrier of input 0, under its lock.
class BarrierOp : public AsyncKernel {
 public:
  void Start(KernelContext& c, Done done) const final {
    const auto barrier = c.Lookup<Barrier>(0);
    barrier->When(
        c.step().cancellation, [this, &c, barrier] { return Attempt(c, *barrier); }, std::move(done));
  }

 private:
  virtual bool Attempt(KernelContext& c, Barrier& barrier) const = 0;
};

class InsertMany : public BarrierOp {
 public:
  explicit InsertMany(const KernelSetup& setup) : part_(setup.attrs.Int("component_index")) {}

 private:
  bool Attempt(KernelContext& c, Barrier& barrier) const override {
    const std::span<const std::string> keys = c.input(1).span<std::string>();
    const Tensor values = Stable(c.input(2));
    Require(part_ >= 0 && part_ < std::ssize(barrier.dtypes) && barrier.dtypes[part_] == values.dtype(),
            "the barrier has no component ", part_, " of dtype ", values.dtype());
    Require(keys.empty() || values.elements() > 0, "Tensors with no elements are not supported, but got ",
            values);
    const std::vector<Tensor> rows = UnstackElements(values);
    Require(rows.size() == keys.size(), "there are ", keys.size(), " keys for ", values);
    Require(barrier.shapes.empty() || rows.empty() || barrier.shapes[part_].Admits(rows[0].shape()),
            "Shape mismatch in tuple component ", part_, ": got ", values);

    if (barrier.is_cancelled) throw Cancelled("barrier '", c.handle(0).name, "' is closed");
    const int64_t index = barrier.next_index;
    for (size_t row = 0; row < rows.size(); ++row) {
      auto found = barrier.incomplete.find(keys[row]);
      if (found == barrier.incomplete.end()) {
        if (barrier.is_closed) {
          throw Cancelled("barrier '", c.handle(0).name, "' is closed, and '", keys[row], "' is a new key");
        }
        const Barrier::Tuple fresh{index, keys[row], std::vector<Tensor>(barrier.dtypes.size())};
        fresh.charge->AddText(2 * keys[row].size());
        found = barrier.incomplete.emplace(keys[row], fresh).first;
        barrier.next_index = index + 1;
      }
      Barrier::Tuple& tuple = found->second;
      Require(!tuple.values[part_].has_value(), "Key ", keys[row], " already has a value for component ",
              part_);
      tuple.values[part_] = rows[row];
      if (!std::all_of(tuple.values.begin(), tuple.values.end(), std::mem_fn(&Tensor::has_value))) continue;
      barrier.ready.emplace(tuple.index, tuple);
      barrier.incomplete.erase(found);
    }
    return true;
  }

  int64_t part_;
};

class TakeMany : public BarrierOp {
 public:
  explicit TakeMany(const KernelSetup& setup)
      : dtypes_(setup.attrs.TypeList("component_types")),
        accepts_fewer_(setup.attrs.Bool("allow_small_batch")) {
    Require(setup.attrs.Int("timeout_ms") == -1, "timeout_ms is not supported; set a timeout on the step");
  }

 private:
  bool Attempt(KernelContext& c, Barrier& barrier) const override {
    Require(barrier.dtypes == dtypes_, "component_types differ from the barrier's");
    int64_t count = CheckSequenceLength(ReadScalarIndex(c.input(1), "num_elements"));
    const int64_t ready = std::ssize(barrier.ready);
    if (barrier.is_closed) {
      const int64_t to_come = accepts_fewer_ ? ready : ready + std::ssize(barrier.incomplete);
      if (accepts_fewer_) count = std::min(count, ready);
      if (to_come < std::max<int64_t>(count, 1)) {
        throw OutOfRange("barrier '", c.handle(0).name,
                         "' is closed and has insufficient elements (requested ", count, ", total size ",
                         to_come, ")");
      }
    }
    if (ready < count) return false;

    std::vector<int64_t> indices;
    std::vector<std::string> keys;
    std::vector<std::vector<Tensor>> columns(dtypes_.size());
    const auto end = std::next(barrier.ready.begin(), count);
    for (auto entry = barrier.ready.begin(); entry != end; ++entry) {
      indices.push_back(entry->first);
      keys.push_back(entry->second.key);
      for (size_t part = 0; part < columns.size(); ++part)
        columns[part].push_back(entry->second.values[part]);
    }
    c.SetOutput(0, Tensor::Vector(indices));
    c.SetOutput(1, Tensor::Vector(keys));
    for (int part = 0; part < std::ssize(columns); ++part) {
      const PartialShape declared = barrier.shapes.empty() ? PartialShape() : barrier.shapes[part];
      c.SetOutput(2 + part,
                  StackElements(columns[part], dtypes_[part], InferElementShape(declared, columns[part])));
    }
    barrier.ready.erase(barrier.ready.begin(), end);
    return true;
  }

  std::vector<DType> dtypes_;
  bool accepts_fewer_;
};

class Close : public BarrierOp {
 public:
  explicit Close(const KernelSetup& setup) : cancels_(setup.attrs.Bool("cancel_pending_enqueues")) {}

 private:
  bool Attempt(KernelContext& c, Barrier& barrier) const override {
    if (barrier.is_closed && (barrier.is_cancelled || !cancels_)) {
      throw Cancelled("barrier '", c.handle(0).name, "' is already closed");
    }
    barrier.is_closed = true;
    barrier.is_cancelled = cancels_;
    if (cancels_) barrier.incomplete.clear();
    return true;
  }

  bool cancels_;
};

class Size : public BarrierOp {
 public:
  explicit Size(const KernelSetup& setup) : counts_ready_(setup.op == "BarrierReadySize") {}

 private:
  bool Attempt(KernelContext& c, Barrier& barrier) const override {
    const size_t size = counts_ready_ ? barrier.ready.size() : barrier.incomplete.size();
    c.SetOutput(0, Tensor::Scalar(static_cast<int32_t>(size)));
    return true;
  }

  bool counts_ready_;
};

}  // namespace

void AddBarrierOps(OpRegistry& ops) {
  ops.Add<MakeBarrier>(
      "stateful Barrier() -> (handle: ref string) where component_types: list(type), "
      "shapes: list(shape) = [], capacity: int = -1, container: string = '', shared_name: string = '' "
      "=> {...}");
  ops.Add<InsertMany>(
      "BarrierInsertMany(handle: ref string, keys: string, values: T) -> () where T: type, component_index: "
      "int");
  ops.Add<TakeMany>(
      "BarrierTakeMany(handle: ref string, num_elements: int32) -> (indices: int64, keys: string, "
      "values: component_types) where component_types: list(type), allow_small_batch: bool = false, "
      "wait_for_incomplete: bool = false, timeout_ms: int = -1 => {?} {?} {...}");
  ops.Add<Close>("BarrierClose(handle: ref string) -> () where cancel_pending_enqueues: bool = false");
  ops.Add<Size>("BarrierReadySize(handle: ref string) -> (size: int32) => {}");
  ops.Add<Size>("BarrierIncompleteSize(handle: ref string) -> (size: int32) => {}");
}

}  // namespace runnel
