#pragma once

#include <functional>
#include <future>
#include <list>
#include <memory>
#include <string>

#include "cluster/rpc/gate/gate.h"

namespace runnel {

// Serves one page of text over plain HTTP, to those whom the gate lets in. prometheus-cpp's own server
// cannot ask the gate, and makes the whole process ignore SIGPIPE.
class HttpPage {
 public:
  struct Content {
    std::string path;
    std::string type;
    // Called on several threads at once.
    std::function<std::string()> make;
  };

  // Throws if it cannot listen on "HOST:PORT".
  HttpPage(const std::string& address, std::shared_ptr<const Gate> gate, Content content);
  // Waits for the requests under way, so stop the gate first.
  ~HttpPage();

  int port() const { return listener_.port(); }

 private:
  struct Request {
    AcceptedConnection connection;
    std::future<void> answered;
  };

  void Accept(AcceptedConnection connection);
  void Answer(const AcceptedConnection& connection, std::optional<Status> verdict) const;

  const std::shared_ptr<const Gate> gate_;
  const Content content_;
  std::list<Request> requests_;
  TcpListener listener_;
};

}  // namespace runnel
