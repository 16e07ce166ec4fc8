#pragma once

#include <functional>
#include <memory>
#include <thread>
#include <vector>

namespace grpc {
class CompletionQueue;
}

namespace runnel {

// The threads that poll gRPC. A task's server and its calls to peers share one, so the thread that reads
// a message also handles it.
class EventLoop {
 public:
  using Event = std::function<void(bool ok)>;

  // By default there are at least two, so that small messages pass while one thread copies a large tensor.
  explicit EventLoop(std::unique_ptr<grpc::CompletionQueue> queue, int least_threads = 2);
  // Every operation on the queue must have ended.
  ~EventLoop();

  grpc::CompletionQueue& queue() const { return *queue_; }

  // A tag for one operation. The loop calls and then deletes it, and it must neither throw nor block.
  static Event* Tag(Event event) { return new Event(std::move(event)); }

 private:
  std::unique_ptr<grpc::CompletionQueue> queue_;
  std::vector<std::thread> threads_;
};

}  // namespace runnel
