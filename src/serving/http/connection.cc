#include "serving/http/connection.h"

#include <algorithm>
#include <array>
#include <boost/asio/dispatch.hpp>

namespace runnel::serving {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using ErrorCode = boost::system::error_code;

constexpr size_t kMostHeaderBytes = 32 << 10;
constexpr size_t kFirstChunkBytes = 2 << 10;
constexpr size_t kLargestChunkBytes = 64 << 10;
// A transfer that is slower than this uses up its patience.
constexpr std::chrono::microseconds kTimePerByte(250);
// Longer than load balancers keep an idle connection, so that they are the ones to close it.
constexpr std::chrono::seconds kIdleTime(620);

std::string TextOf(boost::beast::string_view text) { return {text.data(), text.size()}; }

}  // namespace

HttpShared::HttpShared(HttpOptions given) : options(std::move(given)) {
  if (!options.tls) return;
  try {
    tls.emplace(asio::ssl::context::tls_server);
    SSL_CTX_set_min_proto_version(tls->native_handle(), TLS1_2_VERSION);
    // A client that resumes a session must find one, or none at all.
    SSL_CTX_set_session_id_context(tls->native_handle(), reinterpret_cast<const uint8_t*>("runnel"), 6);
    tls->use_certificate_chain(asio::buffer(options.tls->certificate));
    tls->use_private_key(asio::buffer(options.tls->key), asio::ssl::context::pem);
    if (!options.tls->is_mutual) return;
    tls->add_certificate_authority(asio::buffer(options.tls->authority));
    tls->set_verify_mode(asio::ssl::verify_peer | asio::ssl::verify_fail_if_no_peer_cert);
  } catch (const boost::system::system_error& error) {
    throw InvalidArgument("cannot use the TLS files: ", error.code().message(),
                          "; check that the key is the certificate's");
  }
}

HttpConnection::HttpConnection(std::shared_ptr<HttpShared> shared,
                               const std::shared_ptr<asio::io_context>& loop, AcceptedConnection accepted,
                               Status verdict)
    : shared_(std::move(shared)),
      loop_(loop),
      verdict_(std::move(verdict)),
      socket_(*loop),
      timer_(*loop),
      deadline_(Clock::now() + shared_->options.patience),
      chunk_(kFirstChunkBytes) {
  socket_.assign(accepted.own.ip.is_ipv4() ? asio::ip::tcp::v4() : asio::ip::tcp::v6(),
                 accepted.socket.get());
  accepted.socket.Release();
  if (shared_->tls) tls_ = std::make_unique<asio::ssl::stream<Socket&>>(socket_, *shared_->tls);
}

HttpConnection::~HttpConnection() {
  NoteBody(0);
  SetBusy(false);
}

void HttpConnection::Start() {
  WatchDeadline();
  if (tls_ == nullptr) return Read();
  tls_->async_handshake(asio::ssl::stream_base::server, [self = shared_from_this()](const ErrorCode& error) {
    error ? self->Close() : self->Read();
  });
}

// A read stays pending while a request is handled too, since that is how a hang-up shows.
void HttpConnection::Read() {
  if (is_read_pending_ || phase_ == Phase::kClosed) return;
  if (phase_ != Phase::kReading && unparsed_.size() >= kLargestChunkBytes) return;
  is_read_pending_ = true;
  auto on_read = [self = shared_from_this()](const ErrorCode& error, size_t count) {
    if (!Capture([&] { self->OnRead(error.failed(), count); }).ok()) self->Close();
  };
  tls_ != nullptr ? tls_->async_read_some(asio::buffer(chunk_), std::move(on_read))
                  : socket_.async_read_some(asio::buffer(chunk_), std::move(on_read));
}

void HttpConnection::OnRead(bool has_failed, size_t count) {
  is_read_pending_ = false;
  // A client that has only closed its own side still gets the reply that is on its way.
  if (has_failed) return phase_ == Phase::kWriting ? void() : Close();
  if (phase_ != Phase::kLingering) unparsed_.append(chunk_.data(), count);
  if (count == chunk_.size() && count < kLargestChunkBytes) chunk_.resize(2 * count);
  Parse();
}

void HttpConnection::Parse() {
  while (phase_ == Phase::kReading && !unparsed_.empty()) {
    if (!parser_) BeginRequest();
    const bool had_header = parser_->is_header_done();
    ErrorCode error;
    const size_t used = parser_->put(asio::buffer(unparsed_), error);
    unparsed_.erase(0, used);
    if (had_header) NoteProgress(used);
    if (error == http::error::need_more && unparsed_.size() <= kMostHeaderBytes) break;
    const size_t most = shared_->options.most_body_bytes;
    if (error == http::error::body_limit) {
      Refuse(413, ResourceExhausted("the body is over the limit of ", most,
                                    " bytes; send less, or raise --max-request-size")
                      .status());
    } else if (error == http::error::header_limit || error == http::error::need_more) {
      Refuse(431, InvalidArgument("the header is over the limit of ", kMostHeaderBytes, " bytes").status());
    } else if (error) {
      Refuse(400,
             InvalidArgument("the request is not HTTP/1.1: ", error.message(), "; gRPC has a port of its own")
                 .status());
    } else if (parser_->is_done()) {
      Dispatch();
    } else if (!had_header) {
      OnHeader();
    } else if (NoteBody(parser_->get().body().size());
               shared_->partial_bytes > shared_->options.most_partial_bytes) {
      Refuse(429, absl::ResourceExhaustedError("too many large requests are arriving; try again later"));
    }
  }
  Read();
}

void HttpConnection::BeginRequest() {
  parser_.emplace();
  parser_->header_limit(kMostHeaderBytes);
  parser_->body_limit(shared_->options.most_body_bytes);
  deadline_ = Clock::now() + shared_->options.patience;
  refusal_ = verdict_;
  if (shared_->is_stopping) refusal_.Update(absl::UnavailableError("the server is stopping"));
  SetBusy(refusal_.ok());
}

// A body is to follow.
void HttpConnection::OnHeader() {
  if (!refusal_.ok()) return Refuse(0, refusal_);
  if (!boost::beast::iequals(parser_->get()[http::field::expect], "100-continue")) return;
  head_ = "HTTP/1.1 100 Continue\r\n\r\n";
  Write();
}

void HttpConnection::NoteBody(size_t bytes) {
  if (bytes != partial_bytes_) shared_->partial_bytes += bytes - std::exchange(partial_bytes_, bytes);
}

void HttpConnection::Dispatch() {
  const auto call = std::make_shared<HttpCall>();
  auto& request = parser_->get();
  call->method = TextOf(request.method_string());
  call->target = TextOf(request.target());
  call->body = std::move(request.body());
  call->content_encoding = TextOf(request[http::field::content_encoding]);
  call->json_length = TextOf(request["Inference-Header-Content-Length"]);
  call->refusal = refusal_;
  call->send_ = [loop = loop_.lock(), weak = weak_from_this()](HttpReply reply) {
    if (loop == nullptr) return;
    asio::dispatch(*loop, [weak, reply = std::move(reply)]() mutable {
      const std::shared_ptr<HttpConnection> self = weak.lock();
      if (self != nullptr && self->phase_ == Phase::kHandling) self->Answer(std::move(reply));
    });
  };
  keeps_alive_ = parser_->keep_alive() && refusal_.ok();
  omits_body_ = request.method() == http::verb::head;
  parser_.reset();
  NoteBody(0);
  call_ = call;
  phase_ = Phase::kHandling;
  deadline_ = Clock::time_point::max();
  const Status status = Capture([&] { shared_->options.handler(call); });
  if (!status.ok()) call->Reply(HttpReply::Failure(status));
}

void HttpConnection::Refuse(int status, const Status& reason) {
  parser_.reset();
  NoteBody(0);
  keeps_alive_ = false;
  omits_body_ = false;
  Answer(HttpReply::Failure(reason, status));
}

void HttpConnection::Answer(HttpReply reply) {
  keeps_alive_ &= !shared_->is_stopping;
  head_ =
      Cat("HTTP/1.1 ", reply.status, " ", TextOf(http::obsolete_reason(http::int_to_status(reply.status))),
          "\r\nContent-Type: ", reply.type, "\r\nContent-Length: ", reply.body.size(),
          "\r\nConnection: ", keeps_alive_ ? "keep-alive" : "close", "\r\n", shared_->options.fields,
          reply.fields, "\r\n");
  if (!omits_body_) body_ = std::move(reply.body);
  deadline_ = Clock::now() + shared_->options.patience;
  Write();
}

void HttpConnection::Write() {
  phase_ = Phase::kWriting;
  const size_t of_head = std::min(written_, head_.size());
  const std::array<asio::const_buffer, 2> rest{asio::buffer(head_) + of_head,
                                               asio::buffer(body_) + (written_ - of_head)};
  auto on_written = [self = shared_from_this()](const ErrorCode& error, size_t count) {
    self->written_ += count;
    if (error || self->phase_ == Phase::kClosed || !Capture([&] {
                                                      self->NoteProgress(count);
                                                      self->OnWritten();
                                                    }).ok()) {
      self->Close();
    }
  };
  tls_ != nullptr ? tls_->async_write_some(rest, std::move(on_written))
                  : socket_.async_write_some(rest, std::move(on_written));
}

void HttpConnection::OnWritten() {
  if (written_ < head_.size() + body_.size()) return Write();
  written_ = 0;
  std::string().swap(body_);
  phase_ = Phase::kReading;
  // That was only leave to send the body.
  if (parser_) return Parse();
  SetBusy(false);
  if (keeps_alive_) {
    deadline_ = Clock::now() + kIdleTime;
    return Parse();
  }
  // To close with bytes unread would reset the connection, and the client might lose the reply.
  phase_ = Phase::kLingering;
  unparsed_.clear();
  deadline_ = Clock::now() + shared_->options.patience;
  ErrorCode ignored;
  socket_.shutdown(Socket::shutdown_send, ignored);
  Read();
}

void HttpConnection::NoteProgress(size_t bytes) {
  deadline_ = std::min<Clock::time_point>(deadline_ + static_cast<int64_t>(bytes) * kTimePerByte,
                                          Clock::now() + shared_->options.patience);
}

// No deadline is ever set nearer than the patience, so the timer need not be moved for each request.
void HttpConnection::WatchDeadline() {
  timer_.expires_at(std::min<Clock::time_point>(deadline_, Clock::now() + shared_->options.patience));
  timer_.async_wait([self = shared_from_this()](const ErrorCode& /*error*/) {
    if (self->phase_ == Phase::kClosed) return;
    if (Clock::now() >= self->deadline_) {
      if (self->phase_ != Phase::kReading || !self->parser_) return self->Close();
      self->Refuse(408, absl::DeadlineExceededError("the request arrives too slowly; send it whole"));
    }
    self->WatchDeadline();
  });
}

void HttpConnection::SetBusy(bool is_busy) {
  if (std::exchange(is_busy_, is_busy) != is_busy) shared_->busy_connections += is_busy ? 1 : -1;
}

void HttpConnection::Close() {
  phase_ = Phase::kClosed;
  if (const std::shared_ptr<HttpCall> call = call_.lock())
    call->cancellation.Cancel(absl::CancelledError("the client hung up"));
  ErrorCode ignored;
  socket_.close(ignored);
  timer_.cancel();
}

}  // namespace runnel::serving
