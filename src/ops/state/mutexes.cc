// The ops of tf.CriticalSection.
#include <atomic>

#include "ops/state/containers.h"
#include "ops/state/handles.h"
#include "ops/state/monitor.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

struct Mutex : Monitor {
  static constexpr std::string_view kKind = "mutex";

  bool is_held = false;
};

// Holds the mutex until it is consumed or, as when its step fails, dropped.
class Hold : public VariantValue {
 public:
  static constexpr std::string_view kTypeName = "mutex lock";

  explicit Hold(std::shared_ptr<Mutex> mutex) : mutex_(std::move(mutex)) {}
  ~Hold() override { Release(); }

  void Begin() { is_active_ = true; }
  void Release() const {
    if (is_active_.exchange(false)) mutex_->Now([&] { mutex_->is_held = false; });
  }

  EncodedVariant Encode() const override {
    throw Unimplemented("a mutex lock cannot leave its task; place ConsumeMutexLock with its mutex");
  }

 private:
  std::shared_ptr<Mutex> mutex_;
  mutable std::atomic<bool> is_active_ = false;
};

class Lock : public AsyncKernel {
 public:
  explicit Lock(const KernelSetup& /*setup*/) {}

  void Start(KernelContext& c, Done done) const override {
    const auto mutex = LookupOrCreate<Mutex>(c, c.handle(0), [] { return std::make_shared<Mutex>(); });
    const auto hold = std::make_shared<Hold>(mutex);
    c.SetOutput(0, Tensor::Scalar<Variant>(hold));
    mutex->When(
        c.step().cancellation,
        [mutex = mutex.get(), hold = hold.get()] {
          if (std::exchange(mutex->is_held, true)) return false;
          hold->Begin();
          return true;
        },
        std::move(done));
  }
};

void Consume(KernelContext& c) { VariantAs<Hold>(c.input(0).scalar<Variant>().get()).Release(); }

std::unique_ptr<Kernel> MakeHandle(const KernelSetup& setup) {
  return std::make_unique<FixedHandles>(
      std::vector{SharedHandle(setup, "N10tensorflow12_GLOBAL__N_15MutexE")});
}

}  // namespace

void AddMutexOps(OpRegistry& ops) {
  ops.Add(
      "stateful MutexV2() -> (resource: resource) where container: string = '', shared_name: string = '' "
      "=> {}",
      MakeHandle);
  ops.Add<Lock>("stateful MutexLock(mutex: resource) -> (mutex_lock: variant) => {}");
  ops.Add("stateful ConsumeMutexLock(mutex_lock: variant) -> ()", Consume);
}

}  // namespace runnel
