#pragma once

// HTTP/1.1 on a few event-driven threads. It knows nothing of models.

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/cancellation.h"
#include "cluster/rpc/gate/gate.h"

namespace runnel::serving {

struct HttpReply {
  // {"error": MESSAGE}, under TensorFlow Serving's status for the code unless another is given.
  static HttpReply Failure(const Status& failure, int status = 0);

  int status = 200;
  std::string body;
  std::string_view type = "application/json";
  // Further header lines, each with its CRLF.
  std::string fields;
};

// One request, which has arrived whole.
class HttpCall {
 public:
  // Once, from any thread.
  void Reply(HttpReply reply);

  std::string method;
  std::string target;
  std::string body;
  std::string content_encoding;
  // Of the field Inference-Header-Content-Length.
  std::string json_length;
  // Why it may not be served: its caller is not let in, or the server was stopping when it began.
  Status refusal;
  // Fires when the client hangs up.
  Cancellation cancellation;

 private:
  friend class HttpConnection;

  std::function<void(HttpReply)> send_;
};

struct HttpOptions {
  // Runs on the connection's thread. What it throws is the reply.
  std::function<void(const std::shared_ptr<HttpCall>& call)> handler;
  std::optional<TlsIdentity> tls;
  size_t most_body_bytes = 0;
  // Of all bodies that are on their way.
  size_t most_partial_bytes = 0;
  // For a handshake or a header, and for each further part of a body or a reply.
  std::chrono::milliseconds patience{10'000};
  // Header lines of every reply.
  std::string fields;
};

class HttpServer {
 public:
  // Answers on "HOST:PORT" from now on, or throws.
  HttpServer(const std::string& address, std::shared_ptr<const Gate> gate, HttpOptions options);
  ~HttpServer();

  int port() const { return listener_.port(); }

  // Requests that begin from now on have a refusal, and each connection is closed after its next reply.
  void BeginToStop();
  // Whether a request that has no refusal is being read, handled or answered.
  bool IsBusy() const;

 private:
  struct Loop;

  const std::shared_ptr<struct HttpShared> shared_;
  std::vector<std::shared_ptr<Loop>> loops_;
  TcpListener listener_;
};

}  // namespace runnel::serving
