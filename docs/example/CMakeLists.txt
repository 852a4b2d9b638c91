cmake_minimum_required(VERSION 3.22)
project(train_with_rondo LANGUAGES CXX)

if(RONDO_GIT)
  include(FetchContent)
  FetchContent_Declare(rondo GIT_REPOSITORY ${RONDO_GIT} GIT_TAG ${RONDO_GIT_TAG})
  FetchContent_MakeAvailable(rondo)
else()
  find_package(rondo 0.1 REQUIRED)
endif()

add_executable(train train.cpp)
target_link_libraries(train PRIVATE rondo::runtime)
