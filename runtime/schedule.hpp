// The rate and the depth of a step, counted from 1, as pure functions of the settings.
#pragma once

#include "runtime/settings.hpp"

namespace rondo {

/// The last step before the rate starts to fall.
Index last_flat_step(const Settings& settings);

double rate_at(const Settings& settings, Index step);

int depth_at(const Settings& settings, Index step);

/// The shallower depth of a dual trajectory.
int shortcut_at(const Settings& settings, Index step);

}  // namespace rondo
