# cmake -S . -B build -DMLIR_DIR=<prefix>/lib/cmake/mlir && cmake --build build
cmake_minimum_required(VERSION 3.20)
project(autotune_plugin LANGUAGES C CXX)

# Without MLIR_DIR, this is where Debian puts it.
find_package(MLIR REQUIRED CONFIG PATHS /usr/lib/llvm-22)

# Nothing is linked: the symbols are those of the mlir-opt that loads the plug-in.
add_library(autotune_plugin MODULE autotune_plugin.cpp)
set_target_properties(autotune_plugin PROPERTIES PREFIX "" CXX_STANDARD 17)
target_include_directories(autotune_plugin SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
if(NOT LLVM_ENABLE_RTTI)
  target_compile_options(autotune_plugin PRIVATE -fno-rtti)
endif()
if(APPLE)
  target_link_options(autotune_plugin PRIVATE -undefined dynamic_lookup)
endif()
