// Datasets that gather elements into small datasets.
#include <map>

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
};

class WindowIterator : public Iterator {
 public:
  explicit WindowIterator(Windowing plan) : plan_(std::move(plan)), input_(plan_.input->Open()) {}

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
      out.push_back(
          Dataset::Of({{structure.types[column]}, {structure.shapes[column]}}, std::move(columns[column])));
    }
    return Pull::kElement;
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
  const Windowing plan{dataset.Input(), reach + 1, dataset.Positive(2, "shift"), stride,
                       dataset.Flag(4, "drop_remainder")};
  const int64_t count = plan.input->cardinality;
  const int64_t least = plan.drops_remainder ? plan.span : 1;
  dataset.cardinality = count < 0 ? count : count < least ? 0 : (count - least) / plan.shift + 1;
  return Opens<WindowIterator>(plan);
}

class GroupIterator : public Iterator {
 public:
  GroupIterator(const DatasetPtr& input, FunctionPtr key, FunctionPtr reduce, FunctionPtr size)
      : structure_(input->structure),
        input_(input->Open()),
        find_key_(std::move(key)),
        reduce_(std::move(reduce)),
        find_size_(std::move(size)) {}

 private:
  struct Group {
    int64_t size;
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
      } else if (reduce_.is_started()) {
        pull = reduce_.Finish(pump).HandOver(out);
        if (pull == Pull::kElement) output_ = ReturnedDataset(out)->Open();
      } else if (find_size_.is_started()) {
        pull = find_size_.Finish(pump).HandOver(out);
        if (pull == Pull::kElement) TakeSize(pump, OneInt(out, "window_size_func"));
      } else if (find_key_.is_started()) {
        pull = find_key_.Finish(pump).HandOver(out);
        if (pull == Pull::kElement) TakeKey(pump, OneInt(out, "key_func"));
      } else if (input_) {
        pull = input_->Next(pump, element_);
        if (pull == Pull::kElement) find_key_.Start(pump, element_);
        if (pull == Pull::kEnd) input_.reset();
      } else if (!groups_.empty()) {
        Flush(pump, groups_.begin());
      } else {
        return Pull::kEnd;
      }
      if (pull == Pull::kPending) return pull;
    }
  }

  static int64_t OneInt(const Element& results, std::string_view function) {
    Require(results.size() == 1 && results[0].dtype() == DType::kInt64 && results[0].elements() == 1, "`",
            function, "` must return a scalar int64");
    return results[0].scalar<int64_t>();
  }

  void TakeKey(Pump& pump, int64_t key) {
    key_ = key;
    const auto group = groups_.find(key);
    group != groups_.end() ? Join(pump, group) : find_size_.Start(pump, {Tensor::Scalar(key)});
  }

  void TakeSize(Pump& pump, int64_t size) {
    Require(size > 0, "Window size must be greater than zero, but got ", size);
    Join(pump, groups_.try_emplace(key_, Group{size}).first);
  }

  void Join(Pump& pump, Groups::iterator group) {
    budget_.Add(element_);
    group->second.elements.push_back(std::move(element_));
    if (std::ssize(group->second.elements) == group->second.size) Flush(pump, group);
  }

  void Flush(Pump& pump, Groups::iterator group) {
    const auto taken = groups_.extract(group);
    for (const Element& element : taken.mapped().elements) budget_.Remove(element);
    reduce_.Start(pump,
                  {Tensor::Scalar(taken.key()), Dataset::Of(structure_, std::move(taken.mapped().elements))});
  }

  Structure structure_;
  IteratorPtr input_;
  Call find_key_;
  Call reduce_;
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

}  // namespace

void AddWindowOps(OpRegistry& ops) {
  AddDataset<Window>(
      ops,
      "WindowDataset(input_dataset: variant, size: int64, shift: int64, stride: int64, drop_remainder: bool)",
      {kTyped, kNamed});
  AddDataset<GroupByWindow>(
      ops,
      "GroupByWindowDataset(input_dataset: variant, key_func_other_arguments: Tkey_func_other_arguments, "
      "reduce_func_other_arguments: Treduce_func_other_arguments, window_size_func_other_arguments: "
      "Twindow_size_func_other_arguments)",
      {"key_func: func, reduce_func: func, window_size_func: func, Tkey_func_other_arguments: list(type), "
       "Treduce_func_other_arguments: list(type), Twindow_size_func_other_arguments: list(type), ",
       kTyped, kNamed});
}

}  // namespace runnel::data
