// A dataset of the rows that a query finds in an SQLite file.
#include <sqlite3.h>

#include "base/files.h"
#include "base/shared_library.h"
#include "ops/data/dataset.h"
#include "tensor/dispatch.h"

namespace runnel::data {
namespace {

// clang-format off
#define RUNNEL_SQLITE_FUNCTIONS(X) \
  X(sqlite3_busy_timeout) X(sqlite3_close_v2) X(sqlite3_column_blob) X(sqlite3_column_bytes) \
  X(sqlite3_column_count) X(sqlite3_column_double) X(sqlite3_column_int64) X(sqlite3_db_config) \
  X(sqlite3_errmsg) X(sqlite3_finalize) X(sqlite3_open_v2) X(sqlite3_prepare_v2) \
  X(sqlite3_progress_handler) X(sqlite3_set_authorizer) X(sqlite3_step)
// clang-format on

struct SqliteLibrary {
  SqliteLibrary() {
    const SharedLibrary library("libsqlite3.so.0", "libsqlite3-0");
    RUNNEL_SQLITE_FUNCTIONS(RUNNEL_FIND_FUNCTION)
  }

  RUNNEL_SQLITE_FUNCTIONS(RUNNEL_DECLARE_FUNCTION)
};

const SqliteLibrary& Sqlite() {
  static const SqliteLibrary library;
  return library;
}

// ATTACH would open a file that nobody has checked, and some pragmas set what the whole process shares.
int Authorize(void* /*context*/, int action, const char* /*name*/, const char* argument,
              const char* /*schema*/, const char* /*trigger*/) {
  return action == SQLITE_ATTACH || (action == SQLITE_PRAGMA && argument != nullptr) ? SQLITE_DENY
                                                                                     : SQLITE_OK;
}

using ColumnTypes = Join<IntegerTypes, Types<float, double, bool, std::string>>;

class Query {
 public:
  // `path` is absolute, so that it cannot pass for one of SQLite's URIs.
  Query(std::string path, const std::string& text, size_t columns) : path_(std::move(path)) {
    constexpr int kLockMilliseconds = 10'000;
    sqlite3* database = nullptr;
    const int opened = sql_.sqlite3_open_v2(path_.c_str(), &database, SQLITE_OPEN_READONLY, nullptr);
    database_.reset(database);
    Check(opened);
    // With that option a query may name the address of a function to call.
    Check(sql_.sqlite3_db_config(database, SQLITE_DBCONFIG_ENABLE_FTS3_TOKENIZER, 0, nullptr));
    Check(sql_.sqlite3_set_authorizer(database, Authorize, nullptr));
    Check(sql_.sqlite3_busy_timeout(database, kLockMilliseconds));
    sqlite3_stmt* statement = nullptr;
    Check(sql_.sqlite3_prepare_v2(database, text.c_str(), -1, &statement, nullptr));
    statement_.reset(statement);
    const auto found = static_cast<size_t>(sql_.sqlite3_column_count(statement));
    Require(found == columns, "The number of columns in query (", found,
            ") must match the number of elements in output_types (", columns, ")");
  }

  // Goes to the next row. After kPending, which answers a cancellation, the query is of no more use.
  Pull Step(Cancellation& cancellation) {
    constexpr int kInstructions = 10'000;
    sql_.sqlite3_progress_handler(
        database_.get(), kInstructions,
        [](void* signal) -> int { return static_cast<Cancellation*>(signal)->cancelled() ? 1 : 0; },
        &cancellation);
    const int result = sql_.sqlite3_step(statement_.get());
    sql_.sqlite3_progress_handler(database_.get(), 0, nullptr, nullptr);
    if (result == SQLITE_INTERRUPT) return Pull::kPending;
    if (result == SQLITE_ROW) return Pull::kElement;
    if (result != SQLITE_DONE) Check(result);
    return Pull::kEnd;
  }

  Tensor Field(int column, DType type) const {
    sqlite3_stmt* const row = statement_.get();
    return Dispatch<ColumnTypes>(type, [&]<class T>() {
      if constexpr (std::is_same_v<T, std::string>) {
        const auto* const bytes = static_cast<const char*>(sql_.sqlite3_column_blob(row, column));
        return Tensor::Scalar(T(bytes, bytes + sql_.sqlite3_column_bytes(row, column)));
      } else if constexpr (std::is_floating_point_v<T>) {
        return Tensor::Scalar(static_cast<T>(sql_.sqlite3_column_double(row, column)));
      } else {
        return Tensor::Scalar(static_cast<T>(sql_.sqlite3_column_int64(row, column)));
      }
    });
  }

 private:
  void Check(int result) const {
    if (result == SQLITE_OK) return;
    const std::string cause = Cat("cannot query '", path_, "': ", sql_.sqlite3_errmsg(database_.get()));
    if (result == SQLITE_AUTH || result == SQLITE_READONLY)
      throw PermissionDenied(cause, "; a query may only read that one file");
    if (result == SQLITE_CANTOPEN) throw NotFound(cause, "; check the path");
    if (result == SQLITE_BUSY) throw Unavailable(cause, "; try again when its writer has ended");
    if (result == SQLITE_CORRUPT || result == SQLITE_NOTADB) throw DataLoss(cause);
    throw Error(Code::kUnknown, cause);
  }

  const SqliteLibrary& sql_ = Sqlite();
  std::string path_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_{nullptr, sql_.sqlite3_close_v2};
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement_{nullptr, sql_.sqlite3_finalize};
};

struct SqlSource {
  std::string path;
  std::string query;
  std::vector<DType> types;
  FileAccess files;
};

// After a checkpoint or a cancellation it runs the query again, and passes over the rows that it has given.
class SqlIterator : public Iterator {
 public:
  explicit SqlIterator(SqlSource source) : source_(std::move(source)) {}

  void Transfer(State& state) override { state.Of("sql").Keep(given_, has_ended_); }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    if (has_ended_) return Pull::kEnd;
    has_ended_ = true;
    std::unique_ptr<Query> query = std::move(query_);
    int64_t steps = 1;
    if (!query) {
      query = std::make_unique<Query>(LocalPath(), source_.query, source_.types.size());
      steps += given_;
    }
    Pull pull = Pull::kElement;
    while (steps-- > 0 && pull == Pull::kElement) pull = query->Step(pump.caller().step->cancellation);
    has_ended_ = pull == Pull::kEnd;
    if (pull != Pull::kElement) return pull;
    out.clear();
    for (const DType type : source_.types) out.push_back(query->Field(static_cast<int>(out.size()), type));
    query_ = std::move(query);
    ++given_;
    return pull;
  }

  std::string LocalPath() const {
    const std::string path = source_.files.Check(source_.path);
    FileSystem& system = FileSystemFor(path);
    if (system.is_remote())
      throw Unimplemented("SQLite cannot read '", path, "' in a bucket; copy it to a local folder");
    return system.Resolve(path);
  }

  SqlSource source_;
  std::unique_ptr<Query> query_;
  int64_t given_ = 0;
  bool has_ended_ = false;
};

Opener Sql(Dataset& dataset) {
  const std::string& driver = dataset.Text(0, "driver_name");
  Require(driver == "sqlite", "The database type, ", driver,
          ", is not supported by SqlDataset; use 'sqlite'");
  for (const DType type : dataset.structure.types) Dispatch<ColumnTypes>(type, []<class T>() {});
  for (const PartialShape& shape : dataset.structure.shapes)
    Require(shape.Admits(Shape()), "Each element of `output_shapes` must be a scalar");
  return Opens<SqlIterator>(SqlSource{dataset.Text(1, "data_source_name"), dataset.Text(2, "query"),
                                      dataset.structure.types, dataset.recipe.files});
}

}  // namespace

void AddSqlSourceOp(OpRegistry& ops) {
  AddDataset<Sql>(ops, "SqlDataset(driver_name: string, data_source_name: string, query: string)", {kTyped});
}

}  // namespace runnel::data
