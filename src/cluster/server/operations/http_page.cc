#include "cluster/server/operations/http_page.h"

#include <poll.h>

#include <array>
#include <cerrno>

#include "base/error.h"

namespace runnel {
namespace {

// Each has a thread. Strangers get only half, so that they cannot crowd a scraper out.
constexpr size_t kMostRequests = 16;
constexpr size_t kMostRequestBytes = 16 << 10;
constexpr std::chrono::seconds kTransferTime(5);

bool AwaitSocket(int socket, int16_t event, Timer::Clock::time_point deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Timer::Clock::now()).count();
  pollfd watched{socket, event};
  return left > 0 && (poll(&watched, 1, static_cast<int>(left)) > 0 || errno == EINTR);
}

// Empty unless all of the header arrives in time.
std::string ReadHeader(int socket) {
  const auto deadline = Timer::Clock::now() + kTransferTime;
  std::string header;
  while (header.find("\r\n\r\n") == std::string::npos && header.find("\n\n") == std::string::npos) {
    if (header.size() > kMostRequestBytes || !AwaitSocket(socket, POLLIN, deadline)) return "";
    std::array<char, 4096> piece{};
    const ssize_t count = recv(socket, piece.data(), piece.size(), 0);
    if (count == 0 || (count < 0 && errno != EAGAIN)) return "";
    header.append(piece.data(), std::max<ssize_t>(count, 0));
  }
  return header;
}

void SendAll(int socket, std::string_view bytes) {
  const auto deadline = Timer::Clock::now() + kTransferTime;
  while (!bytes.empty() && AwaitSocket(socket, POLLOUT, deadline)) {
    const ssize_t count = send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN) return;
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

}  // namespace

HttpPage::HttpPage(const std::string& address, std::shared_ptr<const Gate> gate, Content content)
    : gate_(std::move(gate)), content_(std::move(content)), listener_(address) {
  listener_.Start([this](AcceptedConnection connection) { Accept(std::move(connection)); });
}

HttpPage::~HttpPage() {
  listener_.Stop();
  for (const Request& request : requests_) shutdown(request.connection.socket.get(), SHUT_RDWR);
}

void HttpPage::Accept(AcceptedConnection connection) {
  requests_.remove_if([](const Request& request) {
    return !request.answered.valid() ||
           request.answered.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  const std::optional<Status> verdict = gate_->Judge(connection);
  if (requests_.size() >= (verdict == Status() ? kMostRequests : kMostRequests / 2)) return;
  Request& request = requests_.emplace_back(Request{std::move(connection)});
  request.answered = std::async(std::launch::async, [this, &request, verdict] {
    Capture([&] { Answer(request.connection, verdict); }).IgnoreError();
    shutdown(request.connection.socket.get(), SHUT_RDWR);
  });
}

void HttpPage::Answer(const AcceptedConnection& connection, std::optional<Status> verdict) const {
  const std::string header = ReadHeader(connection.socket.get());
  if (header.empty()) return;
  const std::string_view method = std::string_view(header).substr(0, header.find(' '));
  const auto reply = [&](std::string_view status, std::string_view type, std::string_view body) {
    SendAll(connection.socket.get(),
            Cat("HTTP/1.1 ", status, "\r\nContent-Type: ", type, "\r\nContent-Length: ", body.size(),
                "\r\nConnection: close\r\n\r\n", method == "HEAD" ? "" : body));
  };
  if (!verdict) {
    const auto by_name = std::make_shared<std::promise<Status>>();
    gate_->JudgeByName(connection.peer.ip, false,
                       [by_name](const Status& status) { by_name->set_value(status); });
    verdict = by_name->get_future().get();
  }
  if (!verdict->ok()) return reply("403 Forbidden", "text/plain", Cat(verdict->message(), "\n"));
  const std::string start = Cat(method, " ", content_.path);
  if ((method != "GET" && method != "HEAD") ||
      !(header.starts_with(start + " ") || header.starts_with(start + "?")))
    return reply("404 Not Found", "text/plain", Cat("ask for GET ", content_.path, "\n"));
  reply("200 OK", content_.type, content_.make());
}

}  // namespace runnel
