// Counts the operators that a program calls in libtorch, but not those that they call in turn.
// Load it with LD_PRELOAD. Each name goes into the file $OPERATORS, one a line.

#include <ATen/record_function.h>

#include <cstdio>
#include <cstdlib>

namespace {

FILE* names = std::fopen(std::getenv("OPERATORS"), "a");
thread_local int depth = 0;

std::unique_ptr<at::ObserverContext> enter(const at::RecordFunction& call) {
  if (depth++ == 0) {
    std::fprintf(names, "%s\n", call.name());
    std::fflush(names);
  }
  return nullptr;
}

void leave(const at::RecordFunction&, at::ObserverContext*) { depth--; }

const auto handle = at::addGlobalCallback(at::RecordFunctionCallback(enter, leave));

}  // namespace
