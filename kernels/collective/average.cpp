#include "kernels/collective/average.hpp"

namespace rondo::ops {

void Average::run() const {
  const std::span all(View<float>(values).data, values.size());
  ranks->sum(all);
  for (float& value : all) value /= static_cast<float>(ranks->count);
}

}  // namespace rondo::ops
