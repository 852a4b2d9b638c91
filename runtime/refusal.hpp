#pragma once

#include <fmt/format.h>

#include <stdexcept>

namespace rondo {

/// For bad input from a user. The message names the cause.
template <class... Values>
[[noreturn]] void refuse(fmt::format_string<Values...> message, Values&&... values) {
  throw std::invalid_argument(fmt::format(message, std::forward<Values>(values)...));
}

}  // namespace rondo
