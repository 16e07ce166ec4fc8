#include "cluster/server/operations/health.h"

#include <set>

#include "cluster/rpc/service.h"
#include "proto/health.pb.h"

namespace runnel {
namespace {

constexpr char kHealthCheck[] = "/grpc.health.v1.Health/Check";

}  // namespace

void AddHealthMethods(RpcServer::Methods& methods, const std::function<bool()>& is_ready) {
  std::set<std::string> services{""};
  for (const auto& method : methods) services.insert(method.first.substr(1, method.first.rfind('/') - 1));
  const auto answer = [services, is_ready](ServerCall& call) {
    health::Response response;
    const bool is_known = services.contains(TakeRequest<health::Request>(call).service());
    response.set_status(!is_known    ? health::Response::SERVICE_UNKNOWN
                        : is_ready() ? health::Response::SERVING
                                     : health::Response::NOT_SERVING);
    return response;
  };
  methods[kHealthCheck] = [answer](const Call& call) {
    const health::Response response = answer(*call);
    if (response.status() == health::Response::SERVICE_UNKNOWN)
      throw NotFound("this task has no such service; leave the name empty");
    call->Reply(EncodeMessage(response));
  };
  // No later status is sent. A call that finds the server not ready therefore ends, and its client asks
  // again.
  methods["/grpc.health.v1.Health/Watch"] = [answer](const Call& call) {
    const health::Response response = answer(*call);
    response.status() == health::Response::NOT_SERVING ? call->Reply(EncodeMessage(response))
                                                       : call->ReplyAndStayOpen(EncodeMessage(response));
  };
}

void AnswerHealthProbes(RpcServer& server) {
  health::Response response;
  response.set_status(health::Response::SERVING);
  server.AnswerStrangers(kHealthCheck, EncodeMessage(response));
}

}  // namespace runnel
