#include "serving/protocols/server_status.h"

#include "cluster/client/connection.h"
#include "cluster/transport/rpc_message.h"

namespace runnel::serving {

wire::ServerStatus AskForModels(const std::string& target, Access access) {
  constexpr std::chrono::seconds kPatience(2);
  Connection connection(std::move(access), kPatience);
  const std::string address = AddressOfTarget(target);
  const auto ask = [&] {
    return connection.Start(address, kDescribeModelsMethod, EncodeMessage(wire::ServerStatus())).get();
  };
  return Decoded<wire::ServerStatus>(InContext(ask, address));
}

}  // namespace runnel::serving
