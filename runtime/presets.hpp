#pragma once

#include "runtime/settings.hpp"

namespace rondo {

/// A layer of settings under each name.
const Json& presets();

}  // namespace rondo
