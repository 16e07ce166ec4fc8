// The reference pages have a row for every field.
#include <gtest/gtest.h>

#include "base/files.h"
#include "base/text.h"
#include "proto/collective.pb.h"
#include "proto/master.pb.h"
#include "proto/worker.pb.h"

namespace runnel::test {
namespace {

using google::protobuf::Descriptor;

bool HasRow(const std::string& page, const std::string& name) {
  return page.find(Cat("\n| `", name, "` | ")) != std::string::npos;
}

// A row for a message stands for the fields inside it.
void ExpectRows(const std::string& page, const Descriptor& message, const std::string& prefix) {
  for (int index = 0; index < message.field_count(); ++index) {
    const auto& field = *message.field(index);
    const std::string name = prefix + field.name();
    if (HasRow(page, name)) continue;
    if (field.message_type() != nullptr) {
      ExpectRows(page, *field.message_type(), name + ".");
    } else {
      ADD_FAILURE() << "there is no row for " << name;
    }
  }
}

TEST(Reference, CoversTheConfiguration) {
  const std::string page = ReadFile(RUNNEL_DOCS "/reference/configuration.md");
  for (const char* group : {"experimental", "graph_options", "graph_options.rewrite_options"})
    EXPECT_FALSE(HasRow(page, group));
  ExpectRows(page, *proto::ConfigProto::descriptor(), "");
  ExpectRows(page, *proto::RunOptions::descriptor(), "RunOptions.");
}

TEST(Reference, CoversTheWorkerProtocol) {
  const std::string page = ReadFile(RUNNEL_DOCS "/reference/protocol.md");
  for (const auto* file :
       {proto::RunGraphRequest::descriptor()->file(), proto::RecvBufRequest::descriptor()->file()}) {
    for (int index = 0; index < file->message_type_count(); ++index) {
      ExpectRows(page, *file->message_type(index), file->message_type(index)->name() + ".");
    }
  }
}

}  // namespace
}  // namespace runnel::test
