#pragma once

namespace runnel {

// The attribute of a function that names its gradient function. It stands for a GraphDef's table of
// gradients.
inline constexpr char kGradientFunction[] = "_gradient_function";

}  // namespace runnel
