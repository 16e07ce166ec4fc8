#include "serving/http/http_server.h"

#include <algorithm>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>

#include "base/own_thread.h"
#include "base/scheduler.h"
#include "cluster/transport/rpc_status.h"
#include "formats/json/writer.h"
#include "serving/http/connection.h"

namespace runnel::serving {
namespace {

// Brief requests run where they are read, so there are more of these than reading alone would need.
constexpr int kMostHttpThreads = 32;

int HttpStatusOf(Code code) {
  constexpr std::pair<Code, int> kStatuses[] = {
      {Code::kInvalidArgument, 400},   {Code::kFailedPrecondition, 400},
      {Code::kOutOfRange, 400},        {Code::kUnauthenticated, 401},
      {Code::kPermissionDenied, 403},  {Code::kNotFound, 404},
      {Code::kAlreadyExists, 409},     {Code::kAborted, 409},
      {Code::kResourceExhausted, 429}, {Code::kCancelled, 499},
      {Code::kUnimplemented, 501},     {Code::kUnavailable, 503},
      {Code::kDeadlineExceeded, 504},
  };
  const auto* const found = std::ranges::find(kStatuses, code, &std::pair<Code, int>::first);
  return found != std::end(kStatuses) ? found->second : 500;
}

}  // namespace

HttpReply HttpReply::Failure(const Status& failure, int status) {
  return {status != 0 ? status : HttpStatusOf(failure.code()),
          Cat("{\"error\":", JsonText(WireMessage(failure)), "}\n")};
}

void HttpCall::Reply(HttpReply reply) { send_(std::move(reply)); }

struct HttpServer::Loop {
  ~Loop() {
    context->stop();
    thread.join();
  }

  // A call that outlives the server keeps it.
  const std::shared_ptr<boost::asio::io_context> context = std::make_shared<boost::asio::io_context>(1);
  std::thread thread = StartThread("runnel-http", [this] {
    const auto even_when_idle = boost::asio::make_work_guard(*context);
    // A handler that finds no memory loses only its own connection.
    while (!Capture([&] { context->run(); }).ok()) continue;
  });
};

HttpServer::HttpServer(const std::string& address, std::shared_ptr<const Gate> gate, HttpOptions options)
    : shared_(std::make_shared<HttpShared>(std::move(options))), listener_(address) {
  loops_.resize(std::clamp(ThreadCount() / 2, 1, kMostHttpThreads));
  for (std::shared_ptr<Loop>& loop : loops_) loop = std::make_shared<Loop>();
  listener_.Start([this, gate = std::move(gate), turn = size_t{0}](AcceptedConnection accepted) mutable {
    Status verdict =
        gate->Judge(accepted).value_or(PermissionDenied("this server takes no calls from ", accepted.peer.ip,
                                                        "; add that to its --allow-from")
                                           .status());
    const auto& context = loops_[turn++ % loops_.size()]->context;
    const auto connection =
        std::make_shared<HttpConnection>(shared_, context, std::move(accepted), std::move(verdict));
    boost::asio::post(*context, [connection] { connection->Start(); });
  });
}

HttpServer::~HttpServer() = default;

void HttpServer::BeginToStop() { shared_->is_stopping = true; }

bool HttpServer::IsBusy() const { return shared_->busy_connections > 0; }

}  // namespace runnel::serving
