#include "frontends/c/fixture.h"

namespace c_api_test {
namespace {

class GradientsTest : public Fixture {
 protected:
  TF_Output Gradient(TF_Output y, TF_Output x, TF_Output* weight = nullptr, const char* prefix = nullptr) {
    TF_Output result = {};
    TF_AddGradientsWithPrefix(graph, prefix, &y, 1, &x, 1, weight, status, &result);
    return result;
  }
};

TEST_F(GradientsTest, SumOverPathsAndOverBroadcasts) {
  TF_Output xs[] = {Input("x"), Input("w")};
  TF_Output y = Add("Add", "y", {Add("Mul", "product", {xs[0], xs[1]}), Add("Square", "square", {xs[0]})});
  TF_Output gradients[2];
  TF_AddGradients(graph, &y, 1, xs, 2, nullptr, status, gradients);
  ASSERT_TRUE(Ok());
  const Feeds feeds = {{xs[0], Vector({1, 2})}, {xs[1], Scalar(10)}};
  EXPECT_THAT(Compute(gradients[0], feeds), ElementsAre(12, 14));
  EXPECT_THAT(Compute(gradients[1], feeds), ElementsAre(3));
}

TEST_F(GradientsTest, TakeWeightsAndAPrefix) {
  const TF_Output x = Input("x");
  const TF_Output y = Add("Square", "y", {x});
  TF_Output weight = Constant("weight", Scalar(5));
  const TF_Output gradient = Gradient(y, x, &weight, "back");
  ASSERT_TRUE(Ok());
  EXPECT_THAT(TF_OperationName(gradient.oper), ::testing::StartsWith("back/"));
  EXPECT_THAT(Compute(gradient, {{x, Scalar(3)}}), ElementsAre(30));
  Gradient(y, x, nullptr, "back");
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT, "conflicts with existing node"));
}

TEST_F(GradientsTest, SayWhyThereIsNone) {
  const TF_Output x = Input("x");
  Gradient(Add("Square", "y", {x}), Input("other"));
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT, "unreachable"));
  Gradient(Add("Zeta", "z", {x, x}), x);
  EXPECT_TRUE(Gave(TF_NOT_FOUND, "No gradient defined for op: Zeta"));
}

TEST_F(GradientsTest, OwnPassThroughGradients) {
  const TF_Output x = Input("x");
  const TF_Output slope = Gradient(Add("Mul", "y", {x, x}), x);
  EXPECT_THAT(Compute(Gradient(slope, x), {{x, Vector({1, 2})}}), ElementsAre(2, 2));
}

TEST_F(GradientsTest, OwnPassThroughFunctions) {
  TF_GraphCopyFunction(graph, Negation("squared", "Square"), nullptr, status);
  const TF_Output x = Input("x");
  const TF_Output gradient = Gradient(Add("squared", "y", {x}), x);
  ASSERT_TRUE(Ok());
  EXPECT_THAT(Compute(gradient, {{x, Scalar(3)}}), ElementsAre(6));
}

}  // namespace
}  // namespace c_api_test
