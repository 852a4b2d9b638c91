#include "graphs/program.hpp"

#include <numeric>
#include <utility>

namespace rondo {

Op& Program::append(std::string name, Footprint footprint, const Tensor& scratch) {
  Op& op = ops_.emplace_back(Op{.name = std::move(name), .footprint = std::move(footprint)});
  for (std::vector<Tensor>* tensors : {&op.footprint.reads, &op.footprint.writes}) {
    std::erase_if(*tensors, [](const Tensor& tensor) { return !tensor; });
    for (const Tensor& tensor : *tensors) op.bytes += tensor.bytes();
  }
  if (scratch) op.footprint.writes.push_back(scratch);
  return op;
}

void Program::add_guarded(std::string name, const Tensor& flag, const std::function<void()>& add_body) {
  std::vector<Op> outer = std::exchange(ops_, {});
  add_body();
  std::vector<Op> body = std::exchange(ops_, std::move(outer));
  Footprint all{.reads = {flag}};
  for (const Op& op : body) all.absorb(op.footprint);
  Op& op = append(std::move(name), std::move(all), {});
  op.guard = flag;
  op.body = std::move(body);
}

Tensor Program::gpu_bytes(const std::string& name, Index bytes) const {
  constexpr int kRow = 1024;
  if (backend_ == Backend::cpu || bytes == 0) return {};
  return make_tensor(name, DType::byte, static_cast<int>(ceil_div(bytes, kRow)), kRow);
}

double Program::flops() const {
  return std::accumulate(ops_.begin(), ops_.end(), spared_,
                         [](double sum, const Op& op) { return sum + op.footprint.flops; });
}

}  // namespace rondo
