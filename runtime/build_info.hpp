#pragma once

namespace rondo {

extern const char* const kVersion;
/// The commit that was built, with "-dirty" if the sources differed from it.
extern const char* const kCommit;

}  // namespace rondo
