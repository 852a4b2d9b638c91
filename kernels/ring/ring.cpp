#include "kernels/ring/ring.hpp"

#include <chrono>

#include "kernels/cpu/math.hpp"

namespace rondo::ops {
namespace {

std::uint64_t now_ns() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

std::uint32_t& counter_of(const Ring& ring) { return *reinterpret_cast<std::uint32_t*>(ring.counter.address()); }

ResultHeader& result_header(const Ring& ring) {
  return *reinterpret_cast<ResultHeader*>(cpu::Out(ring.results)[counter_of(ring) % Ring::kSlots]);
}

}  // namespace

Footprint Receive::footprint() const {
  require(Ring::kHeaderWords + tokens.cols + tokens.cols / seq_len <= ring.inputs.cols, "a step's rows fit a slot");
  return {.reads = {ring.inputs, ring.counter}, .writes = {tokens, targets, rate, ring.results}};
}

void Receive::run() const {
  result_header(ring).began_ns = now_ns();
  const int* slot = View<const int>(ring.inputs)[counter_of(ring) % Ring::kSlots];
  cpu::Out(rate).data[0] = reinterpret_cast<const InputHeader*>(slot)->rate;
  const View<int> in = tokens, next = targets;
  for (int i = 0; i < in.cols; ++i) {
    const int* pair = slot + Ring::kHeaderWords + i + i / seq_len;
    in[0][i] = std::max(pair[0], 0);
    next[0][i] = pair[1];
  }
}

Footprint Send::footprint() const {
  require(Ring::kHeaderWords + values.cols <= ring.results.cols, "a step's results fit a slot");
  return {.reads = {values}, .writes = {ring.results, ring.counter}, .last = true};
}

void Send::run() const {
  ResultHeader& header = result_header(ring);
  std::copy_n(cpu::In(values)[0], values.cols, reinterpret_cast<float*>(&header) + Ring::kHeaderWords);
  header.ended_ns = now_ns();
  header.finished = ++counter_of(ring);
}

}  // namespace rondo::ops
