#include <absl/container/inlined_vector.h>

#include <mutex>

#include "base/allocator.h"
#include "base/parallel.h"
#include "kernels/broadcast.h"
#include "kernels/copy.h"
#include "kernels/dnn/coded_rows.h"
#include "ops/fused/layers/plan.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

CodedRows RowsOf(const Tensor& tensor, const Coding& coding) {
  return {const_cast<void*>(tensor.raw()), tensor.rank() > 0 ? tensor.shape().back() : 1, coding};
}

Tensor Widened(const Tensor& tensor, const Shape& shape) {
  return ReadStrided(shape, tensor, {0, BroadcastStrides(tensor.shape(), shape)});
}

// The mean of each channel of each image. Lines are summed apart, so that the bands make no difference.
class ImageMeans {
 public:
  explicit ImageMeans(const Shape& images) : images_(images), sums_(images.Product(0, 2) * images.back()) {}

  void operator()(Interval lines, Interval channels, CodedRows values) const {
    for (int64_t line = lines.first; line < lines.end; ++line, values = values.From(images_[2]))
      SumCodedRows(values, images_[2], channels.size(), &sums_[line * images_.back() + channels.first]);
  }

  void Finish(float* means) const {
    const int64_t channels = images_.back();
    const auto pixels = static_cast<float>(images_.Product(1, 3));
    ParallelFor(images_[0], static_cast<double>(images_[1] * channels) / 16, [&](int64_t begin, int64_t end) {
      for (int64_t image = begin; image < end; ++image) {
        float* const mean = means + image * channels;
        SumCodedRows({&sums_[image * images_[1] * channels], channels}, images_[1], channels, mean);
        divide_(mean, &pixels, mean, channels, Repeat::kRight);
      }
    });
  }

 private:
  const Shape& images_;
  const Scratch<float> sums_;
  const BinaryLoop divide_ = FindVectorLoop(VectorBinary::kDiv, DType::kFloat);
};

class Layers : public Kernel {
 public:
  explicit Layers(const KernelSetup& setup) : chain_(LayerChain::Of(setup.attrs)) {
    Require(chain_ != nullptr, "only Runnel's own fusion can make this op");
    for (const Layer& layer : chain_->layers) caches_.emplace_back(layer);
  }

  void Run(KernelContext& c) const override {
    const std::shared_ptr<const ChainPlan> plan = PlanFor(c);
    const Shape& shape = plan->output_shape;
    absl::InlinedVector<CodedRows, 8> inputs;
    for (int index = 0; index < c.num_inputs(); ++index)
      inputs.push_back(RowsOf(c.input(index), chain_->input_codings[index]));
    std::vector<Tensor> widened;
    widened.reserve(plan->widenings.size());
    for (const auto& [input, wider] : plan->widenings)
      inputs.push_back(RowsOf(widened.emplace_back(Widened(c.input(input), wider)), inputs[input].coding));
    Tensor& output = plan->overwritten != Layer::kNone && plan->overwritten < c.num_inputs()
                         ? c.AllocateInPlace(0, shape, {plan->overwritten})
                         : c.Allocate(0, shape);
    const CodedRows result = {output.mutable_raw(), shape.back(), chain_->output_coding};
    if (!chain_->gives_mean) return RunParts(*plan, inputs, result, nullptr);

    const ImageMeans means(shape);
    const Segment::Watcher watcher = means;
    RunParts(*plan, inputs, result, &watcher);
    means.Finish(
        c.Allocate(1, chain_->mean_keeps_axes ? Shape{shape[0], 1, 1, shape[3]} : Shape{shape[0], shape[3]})
            .mutable_data<float>());
  }

 private:
  static constexpr size_t kMostPlans = 8;

  void RunParts(const ChainPlan& plan, ChainInputs inputs, CodedRows result,
                const Segment::Watcher* watcher) const {
    CodedRows from = plan.source ? inputs[plan.source->input].From(0, plan.source->first) : CodedRows();
    // What the part before has made, and what this one makes.
    std::array<Tensor, 2> between;
    for (size_t index = 0; index < plan.parts.size(); ++index) {
      const ChainPlan::Part& part = plan.parts[index];
      if (const auto& growth = part.growth) {
        Tensor& grown = between[(index + 1) % 2];
        grown = Widened(Tensor::Borrow(DType::kFloat, growth->first, from.data, nullptr), growth->second);
        from = RowsOf(grown, {});
      }
      if (part.seen != nullptr) {
        const LineForm& form = part.segment.stages()[0]->input;
        part.seen->Take(from, form.batch, form.length * form.width, form.channels);
      }
      if (index + 1 == plan.parts.size()) {
        part.segment.Run(inputs, from, result, watcher);
        break;
      }
      const LineForm& form = part.segment.output();
      Tensor& made = between[index % 2] = Tensor(form.coding.dtype(), {form.pixels(), form.stride});
      const CodedRows to = RowsOf(made, form.coding);
      part.segment.Run(inputs, from, to, nullptr);
      from = to;
    }
    if (chain_->seen != nullptr)
      chain_->seen->Take(result, 1, plan.output_shape.elements() / result.stride, result.stride);
  }

  std::shared_ptr<const ChainPlan> PlanFor(const KernelContext& c) const {
    const int threads = ThreadsForLoops();
    const auto fits = [&](const std::shared_ptr<const ChainPlan>& plan) {
      for (int index = 0; index < c.num_inputs(); ++index) {
        if (plan->input_shapes[index] != c.input(index).shape()) return false;
      }
      return plan->threads == threads;
    };
    {
      const std::lock_guard lock(mutex_);
      if (const auto found = std::ranges::find_if(plans_, fits); found != plans_.end()) return *found;
    }
    std::vector<Shape> shapes;
    shapes.reserve(c.num_inputs());
    for (int index = 0; index < c.num_inputs(); ++index) shapes.push_back(c.input(index).shape());
    auto plan = std::make_shared<const ChainPlan>(*chain_, caches_, std::move(shapes), threads);
    const std::lock_guard lock(mutex_);
    if (plans_.size() == kMostPlans) plans_.pop_back();
    plans_.insert(plans_.begin(), plan);
    return plan;
  }

  const std::shared_ptr<const LayerChain> chain_;
  mutable std::deque<LayerCaches> caches_;  // By layer.
  mutable std::mutex mutex_;
  mutable std::vector<std::shared_ptr<const ChainPlan>> plans_;  // The newest first.
};

}  // namespace

void AddLayerOps(OpRegistry& ops) {
  ops.Add<Layers>(
      "_RunnelLayers(inputs: Tin) -> (outputs: Tout) where Tin: list(type), Tout: list(type), chain: tensor");
}

}  // namespace runnel
