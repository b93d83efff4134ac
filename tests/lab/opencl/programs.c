// Programs that go through the compiler: options, logs, headers, linking, macros and pipes.
#include "common.h"
#include <sys/stat.h>
#include <unistd.h>

#define RESULT(expression) "kernel void k(global int *out) { *out = " expression "; }\n"

static cl_program of_source(const char *source) {
  return MADE(clCreateProgramWithSource(context, 1, &source, NULL, &code));
}

// Runs the kernel `k` once, and gives what it stored.
static int result_of(cl_program program) {
  cl_kernel kernel = MADE(clCreateKernel(program, "k", &code));
  cl_mem out = MADE(clCreateBuffer(context, 0, sizeof(int), NULL, &code));
  size_t one = 1;
  int result;
  OK(clSetKernelArg(kernel, 0, sizeof out, &out));
  OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &one, NULL, NO_EVENTS));
  OK(clEnqueueReadBuffer(queue, out, CL_TRUE, 0, sizeof result, &result, NO_EVENTS));
  OK(clReleaseKernel(kernel));
  OK(clReleaseMemObject(out));
  return result;
}

static const char *log_of(cl_program program) {
  static char log[1 << 16];
  OK(clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, sizeof log, log, NULL));
  return log;
}

static cl_program object_of(const char *source, const char *options) {
  cl_program program = of_source(source);
  OK(clCompileProgram(program, 0, NULL, options, 0, NULL, NULL, NULL, NULL));
  return program;
}

// A new program, made from the binary of `program`.
static cl_program reloaded(cl_program program) {
  size_t size;
  OK(clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL));
  const unsigned char *file = malloc(size);
  OK(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof file, &file, NULL));
  return MADE(clCreateProgramWithBinary(context, 1, &device, &size, &file, NULL, &code));
}

static void write_file(const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void options_are_read_as_programs_write_them(void) {
  const char *source = RESULT("__OPENCL_C_VERSION__ + 1000 * (SUM) + 10000 * sizeof TEXT + C");
  CHECK(result_of(build(source, "-D SUM=\"1 + 2\"\n-DTEXT=\"\\\"a  b\\\"\" -DC=' '")) == 53152);
  CHECK(result_of(build(RESULT("__OPENCL_C_VERSION__"), "-cl-std=CL1.1 -cl-std=CL3.0")) == 300);
  cl_program program = of_source(RESULT("1"));
  EXPECT(CL_INVALID_BUILD_OPTIONS, clBuildProgram(program, 0, NULL, "-cl-fsat", NULL, NULL));
  CHECK(strstr(log_of(program), "-cl-fsat"));
  EXPECT(CL_INVALID_COMPILER_OPTIONS,
         clCompileProgram(program, 0, NULL, "-cl-fsat", 0, NULL, NULL, NULL, NULL));
}

static void logs_have_the_sources_own_lines(void) {
  cl_program program = of_source("\xef\xbb\xbf// \xb5\n#warning look\n" RESULT("VALUE"));
  EXPECT(CL_BUILD_PROGRAM_FAILURE, clBuildProgram(program, 0, NULL, "-DOTHER", NULL, NULL));
  CHECK(strstr(log_of(program), "<source>:3:41: error"));
  OK(clBuildProgram(program, 0, NULL, "-DVALUE=7", NULL, NULL));
  CHECK(strstr(log_of(program), "<source>:2:2: warning: look") && result_of(program) == 7);

  program = of_source("int missing(int);\n" RESULT("missing(*out)"));
  EXPECT(CL_BUILD_PROGRAM_FAILURE, clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
  CHECK(strstr(log_of(program), "missing"));
}

static void a_build_sees_the_included_files_as_they_are_now(void) {
  char folder[] = "tilewright-XXXXXX";
  const char *source = "#include <a.h>\n#include \"b.h\"\n" RESULT("A + B");
  CHECK(chdir(P_tmpdir) == 0 && mkdtemp(folder) && chdir(folder) == 0);
  CHECK(mkdir("my headers", 0700) == 0);
  write_file("b.h", "#define B 10\n");
  write_file("my headers/a.h", "#define A 1\n");
  CHECK(result_of(build(source, "-I \"my headers\"")) == 11);
  write_file("my headers/a.h", "#warning new\n#define A 2\n");
  cl_program program = build(source, "-I \"my headers\"");
  CHECK(result_of(program) == 12 && strstr(log_of(program), "\nmy headers/a.h:1:2"));
  CHECK(!remove("b.h") && !remove("my headers/a.h") && !remove("my headers"));
  CHECK(chdir("..") == 0 && remove(folder) == 0);
}

static void objects_and_libraries_link_after_they_are_stored(void) {
  cl_program caller = of_source("#include <my/twice.h>\n#include \"../n.h\"\n" RESULT("twice(N)"));
  cl_program headers[] = {of_source("int twice(int);"), of_source("#define N 21"),
                          of_source("#error the second of one name")};
  const char *names[] = {"my/twice.h", "../n.h", "my/twice.h"};
  OK(clCompileProgram(caller, 0, NULL, NULL, 3, headers, names, NULL, NULL));
  cl_program callee = object_of("int twice(int n) { return 2 * n; }", NULL);
  cl_program library =
      MADE(clLinkProgram(context, 0, NULL, "-create-library", 1, &callee, NULL, NULL, &code));
  cl_program inputs[] = {reloaded(caller), reloaded(library), callee};
  cl_program linked = MADE(clLinkProgram(context, 0, NULL, NULL, 2, inputs, NULL, NULL, &code));
  CHECK(result_of(linked) == 42);
  cl_program copy = reloaded(linked);
  OK(clBuildProgram(copy, 0, NULL, NULL, NULL, NULL));
  CHECK(result_of(copy) == 42);

  // The function is undefined, and then defined twice.
  linked = clLinkProgram(context, 0, NULL, NULL, 1, inputs, NULL, NULL, &code);
  CHECK(code == CL_LINK_PROGRAM_FAILURE && strstr(log_of(linked), "twice"));
  linked = clLinkProgram(context, 0, NULL, "-create-library", 2, inputs + 1, NULL, NULL, &code);
  CHECK(code == CL_LINK_PROGRAM_FAILURE && strstr(log_of(linked), "twice"));
}

static cl_int launch_unequal_groups(cl_program program) {
  cl_kernel kernel = MADE(clCreateKernel(program, "k", &code));
  size_t global = 3, local = 2;
  return clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &global, &local, NO_EVENTS);
}

static void a_binary_remembers_whether_its_groups_may_be_unequal(void) {
  const char *source = "kernel void k() {}", *options[] = {"", "-cl-std=CL3.0"};
  for (int i = 0; i < 2; i++) {
    cl_program object = object_of(source, options[i]);
    cl_program linked = MADE(clLinkProgram(context, 0, NULL, NULL, 1, &object, NULL, NULL, &code));
    cl_program copies[] = {reloaded(build(source, options[i])), reloaded(linked)};
    for (int j = 0; j < 2; j++) {
      OK(clBuildProgram(copies[j], 0, NULL, NULL, NULL, NULL));
      EXPECT(i ? CL_SUCCESS : CL_INVALID_WORK_GROUP_SIZE, launch_unequal_groups(copies[j]));
    }
  }
  OK(clFinish(queue));
}

static void macros_agree_with_the_queries(void) {
  static char extensions[1 << 13], source[1 << 15];
  cl_name_version features[64];
  size_t size;
  OK(clGetDeviceInfo(device, CL_DEVICE_EXTENSIONS, sizeof extensions, extensions, NULL));
  OK(clGetDeviceInfo(device, CL_DEVICE_OPENCL_C_FEATURES, sizeof features, features, &size));
  const char *names[] = {"__IMAGE_SUPPORT__", "__opencl_c_images", "__opencl_c_pipes",
                         "__opencl_c_device_enqueue", "cl_khr_3d_image_writes",
                         "cl_khr_gl_msaa_sharing", "cl_intel_planar_yuv", "cl_khr_mipmap_image",
                         "cl_khr_fp16", "cl_khr_fp64", "cl_mobileye_reservation_sets"};
  char *end = source;
  for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
    const char *test = strstr(extensions, names[i]) ? "ifndef" : "ifdef";
    end += sprintf(end, "#%s %s\n#error\n#endif\n", test, names[i]);
  }
  build(source, NULL);
  build(source, "-cl-std=CL2.0");
  for (size_t i = 0; i < size / sizeof *features; i++)
    end += sprintf(end, "#ifndef %s\n#error\n#endif\n", features[i].name);
  build(source, "-cl-std=CL3.0");
}

static void only_a_program_that_uses_pipes_gets_their_names(void) {
  CHECK(result_of(build("constant int rs_pipe = 3; // no rs_pipe_mobileye\n" RESULT("rs_pipe"),
                        NULL)) == 3);
  cl_program header = of_source("kernel void k(read_only rs_pipe_mobileye in, global int *to) {\n"
                                "  read_rs_pipe_mobileye(in, to);\n}\n");
  const char *name = "stage.h", *options[] = {"-Werror", "-Werror -cl-std=CL3.0"};
  for (int i = 0; i < 2; i++) {
    cl_program program =
        of_source("#ifdef __opencl_c_mobileye_reservation_sets\n#include <stage.h>\n#endif\n");
    OK(clCompileProgram(program, 0, NULL, options[i], 1, &header, &name, NULL, NULL));
    program = MADE(clLinkProgram(context, 0, NULL, NULL, 1, &program, NULL, NULL, &code));
    cl_kernel kernel = MADE(clCreateKernel(program, "k", &code));
    char type[32];
    OK(clGetKernelArgInfo(kernel, 0, CL_KERNEL_ARG_TYPE_NAME, sizeof type, type, NULL));
    CHECK(!strcmp(type, "rs_pipe_mobileye"));
  }
}

static void printed_text_is_on_stdout_when_the_launch_ends(void) {
  cl_program program = build(RESULT("printf(\"%s %v2hld\", \"at\", (int2)(3, 4))"), NULL);
  FILE *file = tmpfile();
  int terminal = dup(STDOUT_FILENO);
  char text[32] = "";
  CHECK(file && dup2(fileno(file), STDOUT_FILENO) >= 0 && result_of(program) == 0);
  CHECK(pread(fileno(file), text, sizeof text - 1, 0) > 0 && !strcmp(text, "at 3,4"));
  CHECK(dup2(terminal, STDOUT_FILENO) >= 0);
}

static void a_tile_runs_what_was_built_for_its_card(void) {
  cl_device_partition_property by_tile[] = {CL_DEVICE_PARTITION_BY_AFFINITY_DOMAIN,
                                            CL_DEVICE_AFFINITY_DOMAIN_NUMA, 0};
  cl_device_id devices[3] = {device};
  OK(clCreateSubDevices(device, by_tile, 2, devices + 1, NULL));
  context = MADE(clCreateContext(NULL, 3, devices, hear, NULL, &code));
  queue = MADE(clCreateCommandQueueWithProperties(context, devices[2], NULL, &code));
  cl_program program = of_source(RESULT("N"));
  OK(clBuildProgram(program, 1, devices, "-DN=1", NULL, NULL));
  CHECK(result_of(program) == 1);
  OK(clBuildProgram(program, 1, devices + 2, "-DN=2", NULL, NULL));
  CHECK(result_of(program) == 2);
}

static void linking_keeps_a_ban_on_fused_arithmetic(void) {
  // Fused, this gives 2^-46.
  cl_program objects[] = {
      object_of("#pragma OPENCL FP_CONTRACT OFF\nint zero(int);\n"
                "kernel void k(global int *out) {\n"
                "  float a = as_float(0x3f800001 + zero(get_global_id(0)));\n"
                "  *out = as_int(a * a + as_float(0xbf800002));\n}",
                NULL),
      object_of("int zero(int id) { return id; }", NULL),
      object_of("constant int unused = 1;", NULL),
  };
  cl_program program = MADE(clLinkProgram(context, 0, NULL, NULL, 3, objects, NULL, NULL, &code));
  size_t kernels;
  OK(clGetProgramInfo(program, CL_PROGRAM_NUM_KERNELS, sizeof kernels, &kernels, NULL));
  CHECK(result_of(program) == 0 && kernels == 1);
}

static void odd_sources_and_surroundings_change_nothing(void) {
  char folder[] = "goneXXXXXX";
  CHECK(mkdtemp(folder) && chdir(folder) == 0);
  char path[32];
  snprintf(path, sizeof path, "../%s", folder);
  CHECK(rmdir(path) == 0);
  // `__TIME__` keeps the source out of the cache.
  static const char array[] = "/* R\"===( __TIME__ */" RESULT("N") "\0junk";
  const char *text = array;
  size_t size = sizeof array;
  cl_program program = MADE(clCreateProgramWithSource(context, 1, &text, &size, &code));
  OK(clBuildProgram(program, 0, NULL, "-DP=/usr/* -DN='1 + 2'", NULL, NULL));
  CHECK(result_of(program) == 3);
}

static const struct test_case cases[] = {
    CASE(options_are_read_as_programs_write_them, "b580"),
    CASE(logs_have_the_sources_own_lines, "b580"),
    CASE(a_build_sees_the_included_files_as_they_are_now, "b580"),
    CASE(objects_and_libraries_link_after_they_are_stored, "b580 max1550 a770"),
    CASE(linking_keeps_a_ban_on_fused_arithmetic, "b580 max1550 a770"),
    CASE(odd_sources_and_surroundings_change_nothing, "b580"),
    CASE(a_binary_remembers_whether_its_groups_may_be_unequal, "b580"),
    CASE(macros_agree_with_the_queries, "b580 max1550 a770"),
    CASE(only_a_program_that_uses_pipes_gets_their_names, "b580 max1550"),
    CASE(printed_text_is_on_stdout_when_the_launch_ends, "b580"),
    CASE(a_tile_runs_what_was_built_for_its_card, "max1550"),
};

int main(int count, char **words) {
  setenv("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE", 1);
  return RUN_CASES(cases, count, words);
}
