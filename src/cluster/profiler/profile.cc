#include "cluster/profiler/profile.h"

#include <unistd.h>

#include <algorithm>

#include "base/per_process.h"
#include "proto/xplane.pb.h"

namespace runnel {
namespace {

struct CurrentProfile {
  std::atomic<bool> exists{false};
  std::mutex mutex;
  std::shared_ptr<Profile> profile;
};

// TensorBoard finds a step by its root, and the step's kernels by a context that they share with that.
enum XStatId : uint8_t {
  kIsRoot = 1,
  kStepNumber,
  kProducerType,
  kProducer,
  kConsumerType,
  kConsumer,
  kStartTime
};
constexpr const char* kXStatNames[] = {"", "_r", "step_num", "_pt", "_p", "_ct", "_c", "profile_start_time"};
constexpr int64_t kExecutorContext = 2;

template <class Owner>
proto::profiler::XStat& AddXStat(Owner& owner, XStatId id) {
  proto::profiler::XStat& stat = *owner.add_stats();
  stat.set_metadata_id(id);
  return stat;
}

proto::profiler::XPlane& AddXPlane(proto::profiler::XSpace& space, const char* name) {
  proto::profiler::XPlane& plane = *space.add_planes();
  plane.set_id(space.planes_size());
  plane.set_name(name);
  for (int64_t id = kIsRoot; id <= kStartTime; ++id) {
    proto::profiler::XStatMetadata& about = (*plane.mutable_stat_metadata())[id];
    about.set_id(id);
    about.set_name(kXStatNames[id]);
  }
  return plane;
}

}  // namespace

class Profile::Watcher : public StepObserver {
 public:
  Watcher(std::shared_ptr<Profile> profile, std::string_view kind)
      : profile_(std::move(profile)), kind_(kind), number_(++profile_->steps_) {}
  ~Watcher() override { profile_->Add(std::string(kind_), {0, number_, true, start_, Clock::now()}); }

  void OnKernel(const KernelCall& call) override {
    profile_->Add(Cat(call.node, ":", call.op), {0, number_, false, call.start, call.end});
  }

 private:
  const std::shared_ptr<Profile> profile_;
  const std::string_view kind_;
  const int64_t number_;
  const Clock::time_point start_ = Clock::now();
};

std::shared_ptr<Profile> Profile::Begin() {
  CurrentProfile& current = PerProcess<CurrentProfile>();
  const std::lock_guard lock(current.mutex);
  if (current.exists.exchange(true))
    throw AlreadyExists("Another profiling session active; wait for it to end");
  return current.profile = std::make_shared<Profile>();
}

std::shared_ptr<StepObserver> Profile::Watch(Step& step, std::string_view kind) {
  CurrentProfile& current = PerProcess<CurrentProfile>();
  if (!current.exists || step.observer != nullptr) return nullptr;
  const std::lock_guard lock(current.mutex);
  const auto watcher = current.profile ? std::make_shared<Watcher>(current.profile, kind) : nullptr;
  step.observer = watcher.get();
  return watcher;
}

// Steps have a line of their own, since they move from thread to thread.
void Profile::Add(std::string name, Event event) {
  thread_local const int64_t thread = gettid();
  const std::lock_guard lock(mutex_);
  if (has_ended_ || count_++ >= kMostEvents) return;
  event.name = names_.try_emplace(std::move(name), names_.size() + 1).first->second;
  threads_[event.is_step ? 0 : thread].push_back(event);
}

std::string Profile::End(const std::string& host) {
  CurrentProfile& current = PerProcess<CurrentProfile>();
  {
    const std::scoped_lock lock(current.mutex, mutex_);
    current.profile = nullptr;
    current.exists = false;
    has_ended_ = true;
  }
  if (threads_.empty()) return "";
  proto::profiler::XSpace space;
  space.add_hostnames(host);
  if (count_ > kMostEvents)
    space.add_warnings(Cat("Only the first ", kMostEvents, " events were kept; profile for less long."));
  proto::profiler::XPlane& plane = AddXPlane(space, "/host:CPU");
  for (const auto& [name, id] : names_) {
    proto::profiler::XEventMetadata& about = (*plane.mutable_event_metadata())[id];
    about.set_id(id);
    about.set_name(name);
    about.set_display_name(name.substr(name.rfind(':') + 1));
  }
  const auto picoseconds = [](Clock::duration time) { return std::chrono::nanoseconds(time).count() * 1000; };
  for (auto& [thread, events] : threads_) {
    proto::profiler::XLine& line = *plane.add_lines();
    line.set_id(thread);
    line.set_name(thread == 0 ? "Runnel steps" : Cat("runnel/", thread));
    std::ranges::stable_sort(events, {}, &Event::start);
    for (const Event& event : events) {
      proto::profiler::XEvent& shown = *line.add_events();
      shown.set_metadata_id(event.name);
      shown.set_offset_ps(picoseconds(event.start - start_));
      shown.set_duration_ps(picoseconds(event.end - event.start));
      AddXStat(shown, event.is_step ? kProducerType : kConsumerType).set_int64_value(kExecutorContext);
      AddXStat(shown, event.is_step ? kProducer : kConsumer).set_uint64_value(event.step);
      if (!event.is_step) continue;
      AddXStat(shown, kIsRoot).set_int64_value(1);
      AddXStat(shown, kStepNumber).set_int64_value(event.step);
    }
  }
  AddXStat(AddXPlane(space, "Task Environment"), kStartTime).set_uint64_value(start_since_1970_.count());
  return space.SerializeAsString();
}

}  // namespace runnel
