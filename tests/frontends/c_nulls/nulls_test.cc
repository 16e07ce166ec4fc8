#include <tuple>

#include "frontends/c/fixture.h"

namespace c_api_test {
namespace {

// Calls each function with null or zero for all its arguments but the status, and then with its objects
// given.
class Nulls : public Fixture {
 protected:
  template <class T>
  T Argument(bool has_objects) {
    if constexpr (std::is_same_v<T, TF_Status*>) return status;
    T found{};
    const auto take = [&](auto object) {
      if constexpr (std::is_convertible_v<decltype(object), T> && !std::is_convertible_v<int*, T>)
        found = object;
    };
    if (has_objects) std::apply([&](auto... objects) { (take(objects), ...); }, objects_);
    return found;
  }

  template <class Result, class... Arguments>
  void Call(std::string_view name, Result (*function)(Arguments...), bool has_objects) {
    const bool frees = name.find("Delete") != std::string_view::npos || name.starts_with("TF_Finish");
    const bool makes = name.find("_New") != std::string_view::npos;
    // What these return would have to be freed.
    if (name == "TF_DeleteStatus" || (frees && has_objects) ||
        (makes && (has_objects || sizeof...(Arguments) == 0)))
      return;
    TF_SetStatus(status, TF_DATA_LOSS, "unset");
    if constexpr (requires { Own(function(Arguments{}...)); }) {
      Own(function(Argument<Arguments>(has_objects)...));
    } else if constexpr (std::is_same_v<Result, TFE_TensorHandle*>) {
      TFE_TensorHandle* handle = function(Argument<Arguments>(has_objects)...);
      if (name != "TFE_OpGetFlatInput") Own(handle, TFE_DeleteTensorHandle);
    } else if constexpr (std::is_same_v<Result, TFE_TensorDebugInfo*>) {
      Own(function(Argument<Arguments>(has_objects)...), TFE_DeleteTensorDebugInfo);
    } else if constexpr (std::is_same_v<Result, TF_OperationDescription*>) {
      TF_FinishOperation(function(Argument<Arguments>(has_objects)...), status);
    } else {
      function(Argument<Arguments>(has_objects)...);
    }
    const bool has_status = (std::is_same_v<Arguments, TF_Status*> || ...) && name != "TF_SetPayload";
    EXPECT_TRUE(!has_status || !Gave(TF_DATA_LOSS)) << name << " left its status as it was";
  }

  void CallAll(bool has_objects) {
#define FORWARD(name) Call(#name, name, has_objects);
#include "functions.inc"
  }

 private:
  TF_Output output_ = Add("Neg", "y", {Input("x")});
  TFE_Context* context_ =
      Own(TFE_NewContext(Own(TFE_NewContextOptions(), TFE_DeleteContextOptions), status), TFE_DeleteContext);
  std::tuple<TF_Graph*, TF_Operation*, TF_Output, TF_SessionOptions*, TF_Session*, TF_Function*,
             TF_OperationDescription*, TF_ImportGraphDefOptions*, TFE_Context*, TFE_Op*, TFE_TensorHandle*>
      objects_ = {
          graph,
          output_.oper,
          output_,
          options,
          NewSession(),
          Negation("F"),
          Own(TF_NewOperation(graph, "NoOp", "open"), [](auto* open) { TF_FinishOperation(open, nullptr); }),
          Own(TF_NewImportGraphDefOptions(), TF_DeleteImportGraphDefOptions),
          context_,
          Own(TFE_NewOp(context_, "Neg", status), TFE_DeleteOp),
          Own(TFE_NewTensorHandle(Scalar(1), status), TFE_DeleteTensorHandle)};
};

TEST_F(Nulls, CrashNoFunction) {
  ::testing::internal::CaptureStderr();
  CallAll(false);
  CallAll(true);
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("the graph is null"));
}

}  // namespace
}  // namespace c_api_test
