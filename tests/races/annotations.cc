// Debian's libraries are built without ThreadSanitizer, which therefore cannot see their atomics and futexes.
// Each function here stands in front of a library's own, and declares only the order that this one promises.

#include <dlfcn.h>
#include <grpc/grpc.h>
#include <pthread.h>
#include <sanitizer/tsan_interface.h>

#include <cstdint>
#include <memory>

namespace {

template <class Function>
Function* Original(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

#define ORIGINAL(function) static auto* const original = Original<decltype(function)>(#function)

extern "C" {

// What gRPC, and the libraries under it, allocate, copy and free is ordered by its own atomics. Runnel's
// reads and writes are all still checked, also in what gRPC calls back.
const char* __tsan_default_suppressions() {
  return R"(
called_from_lib:libgrpc.so
called_from_lib:libgrpc++.so
called_from_lib:libgpr.so
called_from_lib:libupb.so
called_from_lib:libssl.so
called_from_lib:libcrypto.so
called_from_lib:libabsl_cord.so
called_from_lib:libabsl_cord_internal.so
called_from_lib:libabsl_graphcycles_internal.so
called_from_lib:libabsl_status.so
called_from_lib:libabsl_strings.so
called_from_lib:libabsl_time.so
called_from_lib:libabsl_time_zone.so
# gRPC's own code, from a header, reads the text of a status that another of its threads has made.
race:grpc::internal::CallOpClientRecvStatus::FinishOp
)";
}

const char* __tsan_default_options() { return "halt_on_error=1"; }

// gRPC: an operation starts before its tag comes out of the queue.
grpc_call_error grpc_call_start_batch(grpc_call* call, const grpc_op* ops, size_t count, void* tag,
                                      void* reserved) {
  ORIGINAL(grpc_call_start_batch);
  __tsan_release(tag);
  return original(call, ops, count, tag, reserved);
}

grpc_call_error grpc_server_request_call(grpc_server* server, grpc_call** call, grpc_call_details* details,
                                         grpc_metadata_array* metadata, grpc_completion_queue* call_queue,
                                         grpc_completion_queue* queue, void* tag) {
  ORIGINAL(grpc_server_request_call);
  __tsan_release(tag);
  return original(server, call, details, metadata, call_queue, queue, tag);
}

grpc_event grpc_completion_queue_next(grpc_completion_queue* queue, gpr_timespec deadline, void* reserved) {
  ORIGINAL(grpc_completion_queue_next);
  const grpc_event event = original(queue, deadline, reserved);
  if (event.type == GRPC_OP_COMPLETE) __tsan_acquire(event.tag);
  return event;
}

// gRPC: a slice is made before whichever thread drops it frees what it holds.
grpc_slice grpc_slice_new_with_user_data(void* bytes, size_t size, void (*destroy)(void*), void* owner) {
  ORIGINAL(grpc_slice_new_with_user_data);
  struct Held {
    void (*destroy)(void*);
    void* owner;
  };
  const auto drop = [](void* shared) {
    __tsan_acquire(shared);
    const std::unique_ptr<Held> held(static_cast<Held*>(shared));
    held->destroy(held->owner);
  };
  auto* const held = new Held{destroy, owner};
  __tsan_release(held);
  return original(bytes, size, drop, held);
}

// Abseil: Notification::Notify comes before the end of Notification::WaitForNotification.
void _ZN4absl7debian312Notification6NotifyEv(void* notification) {
  ORIGINAL(_ZN4absl7debian312Notification6NotifyEv);
  __tsan_release(notification);
  original(notification);
}

void _ZNK4absl7debian312Notification19WaitForNotificationEv(void* notification) {
  ORIGINAL(_ZNK4absl7debian312Notification19WaitForNotificationEv);
  original(notification);
  __tsan_acquire(notification);
}

// Abseil: Status::UnrefNonInlined frees a message only once every reader has let go of it.
void AnnotateIgnoreWritesBegin(const char* file, int line);
void AnnotateIgnoreWritesEnd(const char* file, int line);
void _ZN4absl7debian36Status15UnrefNonInlinedEm(uintptr_t shared) {
  ORIGINAL(_ZN4absl7debian36Status15UnrefNonInlinedEm);
  AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
  original(shared);
  AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
}

// std::timed_mutex locks with this, which GCC 12's sanitizer does not know.
int pthread_mutex_clocklock(pthread_mutex_t* mutex, clockid_t clock, const timespec* deadline) noexcept {
  ORIGINAL(pthread_mutex_clocklock);
  __tsan_mutex_pre_lock(mutex, __tsan_mutex_try_lock);
  const int failure = original(mutex, clock, deadline);
  __tsan_mutex_post_lock(mutex, __tsan_mutex_try_lock | (failure != 0 ? __tsan_mutex_try_lock_failed : 0), 0);
  return failure;
}

}  // extern "C"
