#pragma once

#include <atomic>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <memory>
#include <optional>

#include "serving/http/http_server.h"

namespace runnel::serving {

// What a server's connections have in common.
struct HttpShared {
  explicit HttpShared(HttpOptions given);

  const HttpOptions options;
  std::optional<boost::asio::ssl::context> tls;
  std::atomic<bool> is_stopping{false};
  std::atomic<int64_t> busy_connections{0};
  // Of the bodies that are on their way.
  std::atomic<size_t> partial_bytes{0};
};

// Reads requests one at a time and writes their replies. Only its loop's thread touches it, and its pending
// operations own it.
class HttpConnection : public std::enable_shared_from_this<HttpConnection> {
 public:
  HttpConnection(std::shared_ptr<HttpShared> shared, const std::shared_ptr<boost::asio::io_context>& loop,
                 AcceptedConnection accepted, Status verdict);
  ~HttpConnection();

  void Start();

 private:
  using Clock = std::chrono::steady_clock;
  using Socket =
      boost::asio::basic_stream_socket<boost::asio::ip::tcp, boost::asio::io_context::executor_type>;
  using Parser = boost::beast::http::request_parser<boost::beast::http::string_body>;
  enum class Phase : uint8_t { kReading, kHandling, kWriting, kLingering, kClosed };

  void Read();
  void OnRead(bool has_failed, size_t count);
  void Parse();
  void BeginRequest();
  void OnHeader();
  void NoteBody(size_t bytes);
  void Dispatch();
  // Answers a request that cannot be read to its end.
  void Refuse(int status, const Status& reason);
  void Answer(HttpReply reply);
  void Write();
  void OnWritten();
  // Extends the deadline for a transfer that has moved on.
  void NoteProgress(size_t bytes);
  void WatchDeadline();
  void SetBusy(bool is_busy);
  void Close();

  const std::shared_ptr<HttpShared> shared_;
  const std::weak_ptr<boost::asio::io_context> loop_;
  const Status verdict_;
  Socket socket_;
  std::unique_ptr<boost::asio::ssl::stream<Socket&>> tls_;
  boost::asio::steady_timer timer_;
  Clock::time_point deadline_;

  Phase phase_ = Phase::kReading;
  bool is_read_pending_ = false;
  bool is_busy_ = false;
  std::vector<char> chunk_;
  std::string unparsed_;
  std::optional<Parser> parser_;
  size_t partial_bytes_ = 0;
  Status refusal_;
  std::weak_ptr<HttpCall> call_;

  bool keeps_alive_ = true;
  bool omits_body_ = false;
  std::string head_;
  std::string body_;
  size_t written_ = 0;
};

}  // namespace runnel::serving
