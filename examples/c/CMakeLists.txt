# Build it with:
#
#   cmake -B build -DCMAKE_PREFIX_PATH=FOLDER && cmake --build build
#
# FOLDER is the unpacked release archive, or the prefix that you gave to scripts/install-library.
cmake_minimum_required(VERSION 3.16)
project(halo C)

find_package(MPI REQUIRED)
find_package(Sluice REQUIRED)

add_executable(halo halo.c)
target_link_libraries(halo PRIVATE Sluice::sluice MPI::MPI_C m)
