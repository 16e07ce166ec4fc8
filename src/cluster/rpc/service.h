#pragma once

#include <memory>

#include "base/own_thread.h"
#include "base/scheduler.h"
#include "cluster/rpc/rpc_server.h"
#include "cluster/transport/rpc_message.h"
#include "cluster/transport/rpc_status.h"
#include "proto/worker.pb.h"

namespace runnel {

// What the methods of all services share.

using Call = std::shared_ptr<ServerCall>;

// A brief method stays on the event loop. One that computes goes to the pool, and one that waits to a thread.
enum class Runs : uint8_t { kOnLoop, kOnPool, kOnOwnThread };

// What `work` throws fails the call.
template <class Work>
void WorkOn(const Call& call, Runs where, Work work) {
  auto task = [call, work = std::move(work)]() mutable {
    const Status status = Capture(work);
    if (!status.ok()) call->Fail(status);
  };
  if (where == Runs::kOnLoop) return task();
  where == Runs::kOnPool ? RunSoon(std::move(task)) : RunOnOwnThread(std::move(task));
}

template <class Service>
RpcServer::Handler MakeHandler(std::shared_ptr<Service> service, void (Service::*method)(const Call&),
                               Runs where) {
  return [service = std::move(service), method, where](const Call& call) {
    WorkOn(call, where, [service, method, call] { (service.get()->*method)(call); });
  };
}

template <class Request>
Request TakeRequest(ServerCall& call) {
  auto request = Decoded<Request>(call.request);
  call.request.Clear();
  return request;
}

inline void ReplyEmpty(ServerCall& call) { call.Reply(EncodeMessage(proto::Empty::default_instance())); }

// Replies with what `encode` returns, unless `status` is a failure. Returns any failure, for the caller to
// send.
template <class Encode>
Status ReplyIfOk(ServerCall& call, const Status& status, const Encode& encode) {
  return status.ok() ? Capture([&] { call.Reply(encode()); }) : status;
}

// RunStep and RunGraph may ask for their error in the reply's body.
template <class Response>
void FailStep(ServerCall& call, const Status& status, bool in_body) {
  if (!in_body) return call.Fail(status);
  Response response;
  response.set_status_code(static_cast<proto::StatusCode>(status.code()));
  response.set_status_error_message(WireMessage(status));
  call.Reply(EncodeMessage(response));
}

}  // namespace runnel
