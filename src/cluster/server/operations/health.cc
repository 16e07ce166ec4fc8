#include "cluster/server/operations/health.h"

#include <set>

#include "cluster/rpc/service.h"
#include "proto/health.pb.h"

namespace runnel {
namespace {

constexpr char kHealthCheck[] = "/grpc.health.v1.Health/Check";

}  // namespace

void AddHealthMethods(RpcServer::Methods& methods) {
  std::set<std::string> services{""};
  for (const auto& method : methods) services.insert(method.first.substr(1, method.first.rfind('/') - 1));
  const auto answer = [services](ServerCall& call) {
    health::Response response;
    const bool is_known = services.contains(TakeRequest<health::Request>(call).service());
    response.set_status(is_known ? health::Response::SERVING : health::Response::SERVICE_UNKNOWN);
    return response;
  };
  methods[kHealthCheck] = [answer](const Call& call) {
    const health::Response response = answer(*call);
    if (response.status() != health::Response::SERVING)
      throw NotFound("this task has no such service; leave the name empty");
    call->Reply(EncodeMessage(response));
  };
  // The status never changes, until the server stops and ends the call.
  methods["/grpc.health.v1.Health/Watch"] = [answer](const Call& call) {
    call->ReplyAndStayOpen(EncodeMessage(answer(*call)));
  };
}

void AnswerHealthProbes(RpcServer& server) {
  health::Response response;
  response.set_status(health::Response::SERVING);
  server.AnswerStrangers(kHealthCheck, EncodeMessage(response));
}

}  // namespace runnel
