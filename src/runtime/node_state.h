#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "runtime/kernel.h"

namespace runnel {

// What a node remembers from one call to the next, such as a seeded op's counter. A kernel belongs to one
// plan and a node may be in many, so the state lives where TensorFlow's does:
//
// - in the step's `node_states` if it has any, which are those of an iterator or of an eager function;
// - else with the kernel, in a function that stayed a call, since TensorFlow instantiates that for each plan;
// - else in the session.
//
// T is a Resource that guards itself. Its default constructor gives the state before the first call.
template <class T>
class NodeState {
 public:
  // Inlining can give two nodes one name, and `attributes` then tells their states apart.
  explicit NodeState(const KernelSetup& setup, std::string_view attributes = "")
      : name_(Cat(setup.node_name, " ", setup.op, " ", attributes)) {}

  // Valid until the call ends.
  T& In(const KernelContext& c) const {
    if (Resources* states = c.step().node_states.get()) return *FindOrCreate(*states);
    if (c.call_depth() > 0) return own_;
    std::call_once(is_found_, [&] { in_session_ = FindOrCreate(*c.device().session_resources); });
    return *in_session_;
  }

 private:
  static constexpr std::string_view kContainer = "_node_states";

  std::shared_ptr<T> FindOrCreate(Resources& home) const {
    const std::shared_ptr<ResourceSlot> slot = home.Slot(kContainer, name_);
    std::shared_ptr<Resource> state = slot->Get();
    if (!state) state = slot->SetIfEmpty(std::make_shared<T>());
    return ResourceAs<T>(std::move(state), {});
  }

  std::string name_;
  mutable T own_;
  mutable std::once_flag is_found_;
  mutable std::shared_ptr<T> in_session_;
};

// The usual state: how many calls a node has had, or how far it has moved along a random stream.
struct NodeCounter : Resource {
  static constexpr std::string_view kKind = "counter";

  // Returns the count before.
  uint64_t Add(uint64_t amount) { return count_.fetch_add(amount, std::memory_order_relaxed); }

 private:
  std::atomic<uint64_t> count_ = 0;
};

}  // namespace runnel
