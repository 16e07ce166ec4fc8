// Datasets that gather elements into windows and groups.
#include <map>

#include "ops/data/batching.h"
#include "ops/data/function.h"
#include "runtime/registry.h"

namespace runnel::data {
namespace {

struct Windowing {
  DatasetPtr input;
  // How many input elements a full window reaches over.
  int64_t span;
  int64_t shift;
  int64_t stride;
  bool drops_remainder;
  // Otherwise each component of a window is a dataset.
  bool stacks;
};

class WindowIterator : public Iterator {
 public:
  explicit WindowIterator(Windowing plan) : plan_(std::move(plan)), input_(plan_.input->Open()) {}

  void Transfer(State& state) override {
    state.Of("window").Keep(buffer_, to_skip_).MaybeInput(input_);
    if (!state.is_restoring()) return;
    for (const Outcome& outcome : buffer_) budget_.Add(outcome.element);
  }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    if (!Fill(pump)) return Pull::kPending;
    if (buffer_.empty() || (plan_.drops_remainder && std::ssize(buffer_) < plan_.span)) return Pull::kEnd;
    const Structure& structure = plan_.input->structure;
    Status status;
    std::vector<std::vector<Element>> columns(structure.types.size());
    for (size_t index = 0; index < buffer_.size(); index += plan_.stride) {
      status.Update(buffer_[index].status);
      for (size_t column = 0; status.ok() && column < columns.size(); ++column) {
        columns[column].push_back({buffer_[index].element.at(column)});
      }
    }
    for (to_skip_ = plan_.shift; to_skip_ > 0 && !buffer_.empty(); --to_skip_) {
      budget_.Remove(buffer_.front().element);
      buffer_.pop_front();
    }
    ThrowIfError(status);
    out.clear();
    for (size_t column = 0; column < columns.size(); ++column) {
      out.push_back(plan_.stacks ? StackOf(columns[column])
                                 : Dataset::Of({{structure.types[column]}, {structure.shapes[column]}},
                                               std::move(columns[column])));
    }
    return Pull::kElement;
  }

  static Tensor StackOf(const std::vector<Element>& column) {
    Element parts;
    for (const Element& element : column) parts.push_back(element[0]);
    return Stack(parts, 1)[0];
  }

  // Returns false if it must wait. An error keeps its place, and fails each window that has it.
  bool Fill(Pump& pump) {
    while (input_ && std::ssize(buffer_) < plan_.span) {
      Outcome outcome = Outcome::Of(*input_, pump);
      if (outcome.pull == Pull::kPending) return false;
      if (outcome.pull == Pull::kEnd) {
        input_.reset();
      } else if (to_skip_ > 0) {
        --to_skip_;
      } else {
        budget_.Add(outcome.element, SureCount(plan_.input->cardinality, plan_.span));
        buffer_.push_back(std::move(outcome));
      }
    }
    return true;
  }

  Windowing plan_;
  IteratorPtr input_;
  std::deque<Outcome> buffer_;
  int64_t to_skip_ = 0;
  BufferBudget budget_{"the window"};
};

Opener Window(Dataset& dataset) {
  const int64_t stride = dataset.Positive(3, "stride");
  const int64_t reach = CountTimes(dataset.Positive(1, "size") - 1, stride);
  Require(reach >= 0 && reach < INT64_MAX, "a window's size times its stride overflows");
  const bool stacks = dataset.recipe.op == "SlidingWindowDataset";
  const Windowing plan{dataset.Input(),
                       reach + 1,
                       dataset.Positive(2, "shift"),
                       stride,
                       stacks ? dataset.attrs().Bool("drop_remainder") : dataset.Flag(4, "drop_remainder"),
                       stacks};
  const int64_t count = plan.input->cardinality;
  const int64_t least = plan.drops_remainder ? plan.span : 1;
  dataset.cardinality = count < 0 ? count : count < least ? 0 : (count - least) / plan.shift + 1;
  // TensorFlow counts these as if they were one element long.
  if (stacks && count >= 0)
    dataset.cardinality = count / plan.shift + (!plan.drops_remainder && count % plan.shift != 0 ? 1 : 0);
  return Opens<WindowIterator>(plan);
}

class GroupIterator : public Iterator {
 public:
  GroupIterator(const DatasetPtr& input, FunctionPtr key, FunctionPtr reduce, FunctionPtr size)
      : structure_(input->structure),
        input_(input->Open()),
        find_key_(std::move(key)),
        reduce_(std::move(reduce)),
        find_size_(std::move(size)) {
    reduce_->Prepare();
  }

  void Transfer(State& state) override {
    state.Of("group_by_window").Keep(find_key_, find_size_, element_, key_, groups_).MaybeInput(input_);
    state.MaybeInput(output_, [this] { return Expand(reduce_); });
    if (!state.is_restoring()) return;
    for (const auto& group : groups_) {
      for (const Element& element : group.second.elements) budget_.Add(element);
    }
  }

 private:
  struct Group {
    void Transfer(State& state) { state.Keep(size, elements); }

    int64_t size = 0;
    std::vector<Element> elements;
  };
  using Groups = std::map<int64_t, Group>;

  // Each turn of the loop takes the first of these steps that has something to do.
  Pull Advance(Pump& pump, Element& out) override {
    while (true) {
      Pull pull = Pull::kElement;
      if (output_) {
        pull = output_->Next(pump, out);
        if (pull != Pull::kEnd) return pull;
        output_.reset();
      } else if (find_size_.is_started()) {
        pull = find_size_.Finish(pump).HandOver(out);
        if (pull == Pull::kElement) TakeSize(OneInt(out, "window_size_func"));
      } else if (find_key_.is_started()) {
        pull = find_key_.Finish(pump).HandOver(out);
        if (pull == Pull::kElement) TakeKey(pump, OneInt(out, "key_func"));
      } else if (input_) {
        pull = input_->Next(pump, element_);
        if (pull == Pull::kElement) find_key_.Start(pump, element_);
        if (pull == Pull::kEnd) input_.reset();
      } else if (!groups_.empty()) {
        Flush(groups_.begin());
      } else {
        return Pull::kEnd;
      }
      if (pull == Pull::kPending) return pull;
    }
  }

  void TakeKey(Pump& pump, int64_t key) {
    key_ = key;
    const auto group = groups_.find(key);
    group != groups_.end() ? Join(group) : find_size_.Start(pump, {Tensor::Scalar(key)});
  }

  void TakeSize(int64_t size) {
    Require(size > 0, "Window size must be greater than zero, but got ", size);
    Join(groups_.try_emplace(key_, Group{size}).first);
  }

  void Join(Groups::iterator group) {
    budget_.Add(element_);
    group->second.elements.push_back(std::move(element_));
    if (std::ssize(group->second.elements) == group->second.size) Flush(group);
  }

  void Flush(Groups::iterator group) {
    const auto taken = groups_.extract(group);
    for (const Element& element : taken.mapped().elements) budget_.Remove(element);
    output_ = Expand(
        reduce_, {Tensor::Scalar(taken.key()), Dataset::Of(structure_, std::move(taken.mapped().elements))});
  }

  Structure structure_;
  IteratorPtr input_;
  Call find_key_;
  FunctionPtr reduce_;
  Call find_size_;
  // The element that is on its way to a group.
  Element element_;
  int64_t key_ = 0;
  Groups groups_;
  IteratorPtr output_;
  BufferBudget budget_{"the unfinished groups"};
};

Opener GroupByWindow(Dataset& dataset) {
  const std::vector<FunctionPtr> functions =
      Function::InARow(dataset, 1, {"key_func", "reduce_func", "window_size_func"}, "_other_arguments");
  if (dataset.Input()->cardinality == kInfinite) dataset.cardinality = kInfinite;
  return Opens<GroupIterator>(dataset.Input(), functions[0], functions[1], functions[2]);
}

// Folds each element into the state of its key, and at the end yields each state's result, in the keys'
// order.
class ReducerIterator : public Iterator {
 public:
  ReducerIterator(const DatasetPtr& input, const std::vector<FunctionPtr>& functions)
      : input_(input->Open()),
        find_key_(functions[0]),
        init_(functions[1]),
        reduce_(functions[2]),
        finalize_(functions[3]) {}

  void Transfer(State& state) override {
    state.Of("group_by_reducer").Keep(find_key_, init_, reduce_, finalize_, element_, key_, states_);
    state.MaybeInput(input_);
  }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    while (!finalize_.is_started()) {
      Pull pull = Pull::kElement;
      if (reduce_.is_started()) {
        pull = reduce_.Finish(pump).HandOver(out);
        if (pull == Pull::kElement) states_[key_] = std::move(out);
      } else if (init_.is_started()) {
        pull = init_.Finish(pump).HandOver(out);
        if (pull == Pull::kElement) Reduce(pump, states_[key_] = std::move(out));
      } else if (find_key_.is_started()) {
        pull = find_key_.Finish(pump).HandOver(out);
        if (pull == Pull::kElement) TakeKey(pump, OneInt(out, "key_func"));
      } else if (input_) {
        pull = input_->Next(pump, element_);
        if (pull == Pull::kElement) find_key_.Start(pump, element_);
        if (pull == Pull::kEnd) input_.reset();
      } else if (!states_.empty()) {
        finalize_.Start(pump, std::move(states_.extract(states_.begin()).mapped()));
      } else {
        return Pull::kEnd;
      }
      if (pull == Pull::kPending) return pull;
    }
    return finalize_.Finish(pump).HandOver(out);
  }

  void TakeKey(Pump& pump, int64_t key) {
    key_ = key;
    const auto known = states_.find(key);
    known != states_.end() ? Reduce(pump, known->second) : init_.Start(pump, {Tensor::Scalar(key)});
  }

  void Reduce(Pump& pump, Element arguments) {
    for (Tensor& component : std::exchange(element_, {})) arguments.push_back(std::move(component));
    reduce_.Start(pump, std::move(arguments));
  }

  IteratorPtr input_;
  Call find_key_;
  Call init_;
  Call reduce_;
  Call finalize_;
  Element element_;
  int64_t key_ = 0;
  std::map<int64_t, Element> states_;
};

Opener GroupByReducer(Dataset& dataset) {
  return Opens<ReducerIterator>(
      dataset.Input(), Function::InARow(dataset, 1, {"key_func", "init_func", "reduce_func", "finalize_func"},
                                        "_other_arguments"));
}

// An op that groups its input with these functions.
template <Dataset::Maker kMaker>
void AddGrouping(OpRegistry& ops, std::string_view op, std::initializer_list<std::string_view> functions,
                 std::string_view more_attrs) {
  std::string call = Cat(op, "(input_dataset: variant");
  std::string attrs;
  for (const std::string_view name : functions) {
    call += Cat(", ", name, "_func_other_arguments: T", name, "_func_other_arguments");
    attrs += Cat(name, "_func: func, T", name, "_func_other_arguments: list(type), ");
  }
  AddDataset<kMaker>(ops, call + ")", {attrs, kTyped, more_attrs});
}

}  // namespace

void AddWindowOps(OpRegistry& ops) {
  AddDataset<Window>(
      ops,
      "WindowDataset(input_dataset: variant, size: int64, shift: int64, stride: int64, drop_remainder: bool)",
      {kTyped, kNamed});
  AddDataset<Window>(ops,
                     "SlidingWindowDataset(input_dataset: variant, window_size: int64, window_shift: int64, "
                     "window_stride: int64)",
                     {kTyped, "drop_remainder: bool = true"});
  AddGrouping<GroupByWindow>(ops, "GroupByWindowDataset", {"key", "reduce", "window_size"}, kNamed);
  AddGrouping<GroupByReducer>(ops, "GroupByReducerDataset", {"key", "init", "reduce", "finalize"}, "");
}

}  // namespace runnel::data
