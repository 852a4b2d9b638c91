// train TEXT OUT: trains nano on a file for a few steps, or continues the run in OUT, and prints its losses.
#include <iostream>

#include "runtime/trainer.hpp"

namespace {

struct Printer : rondo::TrainObserver {
  void stepped(const rondo::TrainStatus& status) override { std::cout << status.step << ": " << status.loss << '\n'; }
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: train TEXT OUT");
  const rondo::Json settings{{"preset", "nano"}, {"steps", 5}, {"data", argv[1]}};
  Printer printer;
  const auto result =
      rondo::train({.out = argv[2], .layers = {settings}, .options = {rondo::choose_device("auto")}}, printer);
  return result.finished ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
