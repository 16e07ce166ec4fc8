#include "cluster/transport/event_loop.h"

#include <grpcpp/completion_queue.h>

#include <algorithm>

#include "base/own_thread.h"
#include "base/scheduler.h"

namespace runnel {

EventLoop::EventLoop(std::unique_ptr<grpc::CompletionQueue> queue, int least_threads)
    : queue_(std::move(queue)) {
  const int count = std::clamp(ThreadCount() / 4, least_threads, 8);
  for (int i = 0; i < count; ++i) {
    threads_.push_back(StartThread("runnel-network", [this] {
      void* tag = nullptr;
      bool ok = false;
      while (queue_->Next(&tag, &ok)) (*std::unique_ptr<Event>(static_cast<Event*>(tag)))(ok);
    }));
  }
}

EventLoop::~EventLoop() {
  queue_->Shutdown();
  for (std::thread& thread : threads_) thread.join();
}

}  // namespace runnel
