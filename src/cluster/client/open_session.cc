#include "cluster/client/open_session.h"

#include "cluster/client/remote_session.h"
#include "formats/session_config.h"
#include "session/local_session.h"
#include "session/threads.h"

namespace runnel {

std::unique_ptr<ClientSession> OpenSession(const std::string& target, GraphSpec graph,
                                           const proto::ConfigProto& config, Access access) {
  const SessionConfig settings = SessionConfigFromProto(config);
  ConfigureThreads(settings);
  if (!target.empty()) return std::make_unique<RemoteSession>(target, graph, config, std::move(access));
  return std::make_unique<LocalSession>(std::move(graph), settings);
}

}  // namespace runnel
