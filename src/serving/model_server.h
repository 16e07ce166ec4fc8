#pragma once

#include <memory>
#include <string>

#include "serving/settings.h"

namespace runnel::serving {

// Serves models by TensorFlow Serving's protocols and the Open Inference Protocol. It sets the process's
// threads.
class ModelServer {
 public:
  // Loads the models, or throws. No port is open yet, so that no probe takes the server for ready.
  explicit ModelServer(ServerSettings settings);
  ~ModelServer();

  // Opens the ports, or throws.
  void Listen();
  // With the ports that were chosen. Empty for one that is off.
  std::string grpc_address() const;
  std::string http_address() const;
  // A shell command that calls the first model.
  std::string ExampleCommand() const;

  // Refuses new requests, and waits for the others up to the drain timeout. Returns whether
  // they all ended.
  bool Drain();

 private:
  struct Parts;

  const ServerSettings settings_;
  const std::unique_ptr<Parts> parts_;
};

}  // namespace runnel::serving
