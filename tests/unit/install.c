/* What a user gets: the installed files, the headers and the examples. */
#include "shell.h"

#include <iris/iris.h>

#include <stdio.h>

#define STRICT "-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror"
#define HEADERS "-I$SOURCE/device -I$SOURCE/host"
#define GREETING "rank 1 received 100"

TestSuite(install, .fini = remove_folder);

Test(install, programs_build_against_it_through_pkg_config_and_cmake)
{
    need("CMake", "which cmake");
    EXPECT_RUN(0, "",
               "meson install -C $BUILD --no-rebuild --quiet --destdir $PWD/staged && mv "
               "staged" INSTALL_PREFIX " 'moved'");
    EXPECT_RUN(0, GREETING,
               "cp $SOURCE/examples/hello.c . && export PKG_CONFIG_PATH=$(dirname $(find "
               "$PWD/moved -name iris.pc)) && "
               "iris() { pkg-config --define-variable=prefix=$PWD/moved \"$@\" iris; } && "
               "$(iris --variable=iris_embed) hello.c -o embedded.c && "
               "cc embedded.c $(iris --cflags --libs) -o hello && export LD_LIBRARY_PATH=$(iris "
               "--variable=libdir) && ./hello && "
               "moved/bin/store_bench -z 1M -d");
    EXPECT_RUN(0, GREETING,
               "printf '%%s\\n' 'cmake_minimum_required(VERSION 3.20)' 'project(user C)' "
               "'find_package(Iris 0.1 REQUIRED)' "
               "'add_executable(hello)' 'iris_add_kernels(hello SOURCES hello.c " CMAKE_GPUS
               ")' 'target_link_libraries(hello Iris::iris)' >CMakeLists.txt && "
               "cmake -B out -DCMAKE_PREFIX_PATH=$PWD/moved && cmake --build out && out/hello");
    EXPECT_RUN(
        1, "hello.cpp needs CXX among the languages",
        "cp hello.c hello.cpp && sed -i 's/hello.c /hello.cpp /' CMakeLists.txt && cmake -B out");
}

Test(install, the_library_links_no_gpu_runtime_or_mpi_and_exports_what_its_headers_declare)
{
    EXPECT_RUN(1, "",
               "readelf -d $BUILD/host/libiris.so $BUILD/examples/hello | grep -E "
               "'NEEDED.*(cuda|hip|mpi)'");
    EXPECT_RUN(0, "iris_alloc",
               "cat $SOURCE/host/iris/*/*.h | tr -d '\\n' | grep -oP 'IRIS_API [\\w "
               "*]+?\\Kiris_\\w+(?=\\()' | sort >declared && "
               "nm -D --defined-only --format=just-symbols $BUILD/host/libiris.so | sort | "
               "diff - declared && cat declared");
}

Test(install, the_headers_have_the_version_of_the_library)
{
    char version[32];
    snprintf(version, sizeof version, "%d.%d.%d", IRIS_VERSION_MAJOR, IRIS_VERSION_MINOR,
             IRIS_VERSION_PATCH);
    cr_assert_str_eq(version, iris_version());
}

Test(install, each_header_compiles_alone_as_c_and_cpp)
{
    EXPECT_RUN(0, "",
               "for header in $SOURCE/{host/iris/{iris.h,agent.h,*/*.h},device/iris/*.h}; do echo "
               "\"#include \\\"$header\\\"\" >use.c; "
               "cc -std=c11 " STRICT " " HEADERS
               " -fsyntax-only use.c && c++ -std=c++11 -x c++ " STRICT " " HEADERS
               " -fsyntax-only use.c || exit; done");
}

Test(install, a_portable_kernel_is_also_cpp)
{
    EXPECT_RUN(
        0, GREETING,
        "c++ -x c++ " HEADERS
        " $SOURCE/examples/hello.c -L$BUILD/host -liris && LD_LIBRARY_PATH=$BUILD/host ./a.out");
}

Test(install, the_readme_shows_the_example_and_its_output)
{
    EXPECT_RUN(
        0, "",
        "sed -n '/^```c$/,/^```$/{/```/!p}' $SOURCE/README.md | diff - $SOURCE/examples/hello.c");
    EXPECT_RUN(0, "2\n", "$BUILD/examples/hello >lines && grep -cFxf lines $SOURCE/README.md");
}

Test(install, the_mpi_example_runs)
{
    need("MPI", "which mpirun && test -e $BUILD/examples/hello_mpi");
    EXPECT_RUN(0, "counted 3 ranks", MPIRUN " -n 3 $BUILD/examples/hello_mpi");
}

static void run_vendor_example(const char *name, const char *backend)
{
    if (shell("test -e $BUILD/examples/%s && IRIS_BACKEND=%s $BUILD/examples/hello", name, backend)
            .code != 0) {
        remove_folder();
        cr_skip_test("needs a GPU for the %s backend", backend);
    }
    EXPECT_RUN(0, GREETING, "IRIS_BACKEND=%s $BUILD/examples/%s", backend, name);
}

Test(install, the_cuda_example_runs)
{
    run_vendor_example("hello_cuda", "cuda");
}

Test(install, the_hip_example_runs)
{
    run_vendor_example("hello_hip", "hip");
}
