// EtcdAdmin::SaveSnapshot. The loop receives, and the caller's thread writes and hashes.
#include <fcntl.h>
#include <openssl/evp.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "absl/strings/escaping.h"
#include "base/text.h"
#include "etcd/admin_call.h"
#include "io/files.h"
#include "muster/etcd_admin.h"

namespace muster {
namespace {

constexpr std::size_t kHashBytes = 32;
constexpr std::size_t kMaxUnwritten = std::size_t{1} << 20;

struct SnapshotPiece {
  bool first = false;  // What came before it is void.
  std::string bytes{};
  std::optional<std::string> hash{};  // Set in the last.
};

// On the loop. It holds the server up while the caller is behind.
class Download {
 public:
  Download(const core::Client& client, std::string name, CallOptions options)
      : client_(client), name_(std::move(name)), options_(std::move(options)) {}

  core::Pending Next(Done<SnapshotPiece> done) {
    waiter_ = std::move(done);
    if (!call_) {
      call_ = core::Repeat<std::string>(
          client_, options_, name_,
          [this](const core::Attempt& attempt, bool, core::Reply<std::string> reply) {
            return Try(attempt, std::move(reply));
          },
          [this](absl::StatusOr<std::string> hash) {
            error_ = hash.status();
            if (hash.ok()) piece_.hash = *std::move(hash);
            HandOver();
          });
    }
    return client_.loop().Soon([this] { HandOver(); });
  }

  void Shutdown() { call_.Cancel(); }

 private:
  etcd::RpcClient& rpc() const { return etcd::BackendOf(client_.connection()).rpc(); }

  core::Pending Try(const core::Attempt& attempt, core::Reply<std::string> reply) {
    reply_ = std::move(reply);
    piece_ = {.first = true};
    step_ = AfterCatchingUp(rpc(), attempt, [this, attempt](std::optional<core::Failure> failure) {
      if (failure) return client_.loop().Soon([this, why = *failure] { End(why); });
      return rpc().FindRoute(attempt, false, [this](const core::Outcome<etcd::Route>& route) {
        if (const auto* found = std::get_if<etcd::Route>(&route)) return Open(*found);
        End(*std::get_if<core::Failure>(&route));
      });
    });
    return core::Pending([this] {
      step_.Cancel();
      stream_.reset();
    });
  }

  void Open(const etcd::Route& route) {
    step_ = rpc().router().TrackStream(/*may_be_quiet=*/true,
                                       [this](core::Failure failure) { End(std::move(failure)); });
    stream_ =
        route.member->channel->Open(etcd::StreamMethod::kSnapshot, {route.token},
                                    [this, route](const absl::StatusOr<etcd::Message*>& message) {
                                      if (!message.ok())
                                        return End(rpc().Interpret(route, message.status()));
                                      rpc().router().Heard(*route.member);
                                      Take(*static_cast<const wire::SnapshotResponse*>(*message));
                                    });
    stream_->Send(wire::EmptyRequest());
  }

  // The database comes in whole pages, and then its hash.
  void Take(const wire::SnapshotResponse& part) {
    if (part.remaining_bytes() == 0 && part.blob().size() == kHashBytes) return End(part.blob());
    piece_.bytes += part.blob();
    stream_->SetPaused(piece_.bytes.size() >= kMaxUnwritten);
    HandOver();
  }

  void End(core::Outcome<std::string> outcome) {
    std::exchange(reply_, nullptr)(std::move(outcome));
  }

  void HandOver() {
    if (!waiter_) return;
    if (!error_.ok()) return std::exchange(waiter_, nullptr)(error_);
    if (piece_.bytes.empty() && !piece_.hash) return;
    if (stream_) stream_->SetPaused(false);
    std::exchange(waiter_, nullptr)(std::exchange(piece_, {}));
  }

  const core::Client client_;
  const std::string name_;
  const CallOptions options_;
  SnapshotPiece piece_;
  absl::Status error_;
  Done<SnapshotPiece> waiter_;
  core::Reply<std::string> reply_;
  std::unique_ptr<etcd::Stream> stream_;
  core::Pending step_;
  core::Pending call_;
};

// A file beside `path`, which takes its place or is removed.
class SnapshotFile {
 public:
  explicit SnapshotFile(const std::string& path) : path_(path), partial_(path + ".part-XXXXXX") {}
  SnapshotFile(const SnapshotFile&) = delete;
  SnapshotFile& operator=(const SnapshotFile&) = delete;
  ~SnapshotFile() {
    if (fd_) unlink(partial_.c_str());
  }

  absl::Status Create() {
    std::error_code ignored;
    const auto old = std::filesystem::symlink_status(path_, ignored);
    if (path_.empty() || path_.find('\0') != std::string::npos ||
        (exists(old) && !is_regular_file(old))) {
      return absl::InvalidArgumentError("the path must name a regular file, or a new one");
    }
    fd_ = core::Fd(mkostemp(partial_.data(), O_CLOEXEC | O_APPEND));
    return fd_ ? absl::OkStatus() : core::SystemError(errno, "cannot create a file there");
  }

  absl::Status Append(const SnapshotPiece& piece) {
    if (piece.first) {
      if (ftruncate(fd_.get(), 0) != 0) return CannotWrite(errno);
      EVP_DigestInit_ex(digest_.get(), EVP_sha256(), nullptr);
      bytes_ = 0;
    }
    EVP_DigestUpdate(digest_.get(), piece.bytes.data(), piece.bytes.size());
    return Write(piece.bytes);
  }

  absl::StatusOr<SnapshotInfo> Finish(const std::string& hash) {
    std::array<unsigned char, EVP_MAX_MD_SIZE> own{};
    EVP_DigestFinal_ex(digest_.get(), own.data(), nullptr);
    if (hash != std::string(own.begin(), own.begin() + kHashBytes)) {
      return absl::DataLossError("what arrived does not match etcd's SHA-256 hash of it");
    }
    if (absl::Status written = Write(hash); !written.ok()) return written;
    if (fsync(fd_.get()) != 0 || std::rename(partial_.c_str(), path_.c_str()) != 0) {
      return CannotWrite(errno);
    }
    fd_ = {};
    // Some file systems cannot sync a folder, and the file is whole either way.
    const auto folder = std::filesystem::path(path_).parent_path() / ".";
    if (const auto fd = core::OpenFile(folder, O_RDONLY); fd.ok()) fsync(fd->get());
    return SnapshotInfo{bytes_, absl::BytesToHexString(hash)};
  }

 private:
  static absl::Status CannotWrite(int error) { return core::SystemError(error, "cannot write it"); }

  absl::Status Write(std::string_view bytes) {
    bytes_ += std::ssize(bytes);
    const int error = core::WriteAll(fd_.get(), bytes);
    return error == 0 ? absl::OkStatus() : CannotWrite(error);
  }

  const std::string path_;
  std::string partial_;
  core::Fd fd_;
  std::int64_t bytes_ = 0;
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> digest_{EVP_MD_CTX_new(),
                                                                        EVP_MD_CTX_free};
};

}  // namespace

absl::StatusOr<SnapshotInfo> EtcdAdmin::SaveSnapshot(const std::string& path,
                                                     const CallOptions& options) const {
  const std::string name = "SaveSnapshot to " + core::Quote(path);
  SnapshotFile file(path);
  if (absl::Status made = file.Create(); !made.ok()) return core::WithContext(made, name);
  const core::Client& client = core::Access::ClientOf(client_);
  const auto download = core::MakeOnLoop<Download>(client.connection(), client, name, options);
  for (;;) {
    const auto piece = core::Await<SnapshotPiece>(
        client.connection(),
        [&](Done<SnapshotPiece> done) { return download->Next(std::move(done)); });
    if (!piece.ok()) return piece.status();
    if (absl::Status kept = file.Append(*piece); !kept.ok()) return core::WithContext(kept, name);
    if (!piece->hash) continue;
    absl::StatusOr<SnapshotInfo> info = file.Finish(*piece->hash);
    return info.ok() ? info : core::WithContext(info.status(), name);
  }
}

}  // namespace muster
