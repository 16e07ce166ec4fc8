#pragma once

// What the planner, the passes, fusion and the back ends may assume about an op, so that none of them needs a
// list of op names. An op claims a trait by naming it before its signature; see ParseSignature. Leaving out a
// trait of the first two groups only loses optimisations, but the traits of state guard against wrong ones.

namespace runnel {

struct OpTraits {
  // Ops that pass their input on. Each of the first four implies shares_input.

  // Its outputs are its inputs and it does nothing else, so it needs no kernel: Identity, IdentityN, NoOp.
  bool identity = false;
  // Each live output is its first input, of type T, perhaps inside a branch or a loop: Identity, Switch,
  // Enter.
  bool forwards = false;
  // Its output is its first input's elements under another shape.
  bool reshapes = false;
  // Its purpose is to steer values into or out of branches and loops, so it is not pure.
  bool routes = false;
  // An output may use an input's buffer, as that of Bitcast or CheckNumerics does.
  bool shares_input = false;

  // What an op computes.

  // Its output is its `value` attribute.
  bool constant = false;
  // It reads its inputs' shapes and none of their elements.
  bool reads_shape = false;
  // Its output is usually much larger than its inputs.
  bool expands = false;
  // Each element of its output depends only on the inputs' elements at the same position.
  bool elementwise = false;
  // It is elementwise over two inputs, whose shapes it broadcasts.
  bool broadcasts = false;
  // Some integer operands are an error, such as a zero divisor.
  bool partial = false;
  bool commutative = false;  // f(x, y) = f(y, x), unless it joins strings.
  bool involution = false;   // f(f(x)) = x, but for rounding.
  bool idempotent = false;   // f(f(x)) = f(x).
  // Computing it again may be better than keeping its result. Elementwise, identity and reshaping ops are.
  bool cheap = false;
  // It rounds floats as quantisation would.
  bool fake_quantization = false;

  // What an op does to state, beyond being stateful or taking a resource.

  // A step may feed it, and must if it has no input.
  bool placeholder = false;
  // It names a variable that outlives the step.
  bool variable = false;
  // Its shape is a declaration that nothing enforces. Placeholders and variables imply it.
  bool declares_shape = false;
  // TensorFlow calls it stateless, but it reads files, runs functions, writes in place or exists to fail.
  bool hides_state = false;
  // It has state or reaches some, but changes nothing. Variables imply it.
  bool reads_state = false;
  // It waits for no other step, and changes no resource that outlives its own. reads_state implies it.
  bool transient = false;
  // It changes the variable or accumulator that is its first input.
  bool updates_state = false;
  // In TensorFlow it writes into its first input's buffer; see inplace.h. It implies hides_state.
  bool writes_input = false;
  // It waits for the same op on the other devices of a group.
  bool collective = false;
};

}  // namespace runnel
