# Writes OUTPUT, which defines what runtime/build_info.hpp declares.
set(commit "unknown")
if(EXISTS ${SOURCE}/.git)
  execute_process(COMMAND git -C ${SOURCE} rev-parse --short=10 HEAD
                  OUTPUT_VARIABLE head OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
  if(NOT failed)
    execute_process(COMMAND git -C ${SOURCE} --no-optional-locks status --porcelain --
                            CMakeLists.txt cmake kernels profiling graphs runtime tools
                    OUTPUT_VARIABLE changes)
    set(commit ${head})
    if(changes)
      string(APPEND commit "-dirty")
    endif()
  endif()
endif()
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT [[
#include "runtime/build_info.hpp"
const char* const rondo::kVersion = "@VERSION@";
const char* const rondo::kCommit = "@commit@";
]] @ONLY)
