// What the OpenCL programs share: checks, a context and a queue, and the table of cases.
// Usage of each: PROGRAM CASE, or no argument to list each case with the places where it runs.
#define CL_TARGET_OPENCL_VERSION 300
#define CL_ENABLE_BETA_EXTENSIONS
#include <CL/cl.h>
#include <CL/cl_ext.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static cl_platform_id platform;
static cl_device_id device;
static cl_context context;
static cl_command_queue queue;
// For calls that give their code through a pointer; see MADE.
static cl_int code;
// What the context's callback heard last.
static char complaint[1024];

static inline void expect(cl_int wanted, cl_int result, const char *call, int line) {
  if (result == wanted)
    return;
  fprintf(stderr, "line %d: %s gave %d, not %d: %s\n", line, call, result, wanted, complaint);
  exit(1);
}

#define EXPECT(wanted, call) expect(wanted, call, #call, __LINE__)
#define OK(call) expect(CL_SUCCESS, call, #call, __LINE__)
// The result of a call that was given `&code`, and must succeed.
#define MADE(call)                                                                                 \
  ({                                                                                               \
    __auto_type made = call;                                                                       \
    expect(CL_SUCCESS, code, #call, __LINE__);                                                     \
    made;                                                                                          \
  })
#define CHECK(condition)                                                                           \
  do {                                                                                             \
    if (!(condition)) {                                                                            \
      fprintf(stderr, "line %d: %s is false\n", __LINE__, #condition);                             \
      exit(1);                                                                                     \
    }                                                                                              \
  } while (0)
#define DEVICE_INFO(of, type, name)                                                                \
  ({                                                                                               \
    type answer;                                                                                   \
    OK(clGetDeviceInfo(of, name, sizeof answer, &answer, NULL));                                   \
    answer;                                                                                        \
  })
#define NO_EVENTS 0, NULL, NULL

static inline void CL_CALLBACK hear(const char *text, const void *data, size_t size, void *user) {
  (void)data, (void)size, (void)user;
  snprintf(complaint, sizeof complaint, "%s", text);
}

static inline void open_device(void) {
  OK(clGetPlatformIDs(1, &platform, NULL));
  OK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_GPU, 1, &device, NULL));
  context = MADE(clCreateContext(NULL, 1, &device, hear, NULL, &code));
  queue = MADE(clCreateCommandQueueWithProperties(context, device, NULL, &code));
}

// Builds for all the context's devices, and prints the log if that fails.
static inline cl_program build(const char *source, const char *options) {
  cl_program program = MADE(clCreateProgramWithSource(context, 1, &source, NULL, &code));
  if (clBuildProgram(program, 0, NULL, options, NULL, NULL) != CL_SUCCESS) {
    static char log[1 << 16];
    clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, sizeof log, log, NULL);
    fprintf(stderr, "the build failed: %s\n%s\n", complaint, log);
    exit(1);
  }
  return program;
}

// A place is a list of models with their options, as `TILEWRIGHT_DEVICE` names them without
// `model:`. `daemon:` before it puts them behind a daemon.
#define BOTH_WAYS(model) model " daemon:" model " "
#define EVERY_CARD BOTH_WAYS("b580") BOTH_WAYS("max1550") BOTH_WAYS("a770")

struct test_case {
  const char *name;
  void (*run)(void);
  const char *places;
};

#define CASE(function, places) {#function, function, places}
#define RUN_CASES(cases, count, words) run_cases(cases, sizeof cases / sizeof *cases, count, words)

static inline int run_cases(const struct test_case *cases, size_t size, int count, char **words) {
  for (size_t i = 0; i < size; i++) {
    if (count == 1) {
      printf("%s %s\n", cases[i].name, cases[i].places);
    } else if (!strcmp(words[1], cases[i].name)) {
      open_device();
      cases[i].run();
      puts("passed");
      return 0;
    }
  }
  if (count > 1)
    fprintf(stderr, "there is no case %s\n", words[1]);
  return count > 1;
}
