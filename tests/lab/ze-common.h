// What the clients share that run on any Level Zero driver.
#include "client.h"
#include <level_zero/ze_api.h>

#define ZE(call)                                                                                   \
    do {                                                                                           \
        ze_result_t result = (call);                                                               \
        if (result != ZE_RESULT_SUCCESS)                                                           \
            FAIL("%s returned 0x%x", #call, result);                                               \
    } while (0)

static inline ze_module_handle_t load_module(ze_context_handle_t context, ze_device_handle_t device, const char *path) {
    ze_module_desc_t native = {.stype = ZE_STRUCTURE_TYPE_MODULE_DESC, .format = ZE_MODULE_FORMAT_NATIVE};
    void *zebin = read_file(path, &native.inputSize);
    native.pInputModule = zebin;
    ze_module_handle_t module;
    ZE(zeModuleCreate(context, device, &native, &module, NULL));
    free(zebin);
    return module;
}

struct queue_group {
    uint32_t ordinal;
    size_t pattern_bytes;
};

// The first group that computes, or the first that only copies.
static inline struct queue_group find_group(ze_device_handle_t device, bool computes) {
    ze_command_queue_group_properties_t groups[8];
    uint32_t count = sizeof groups / sizeof *groups;
    for (uint32_t i = 0; i < count; i++)
        groups[i] = (ze_command_queue_group_properties_t){.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES};
    ZE(zeDeviceGetCommandQueueGroupProperties(device, &count, groups));
    for (uint32_t i = 0; i < count; i++)
        if (!!(groups[i].flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE) == computes)
            return (struct queue_group){i, groups[i].maxMemoryFillPatternSize};
    FAIL("the device has no %s engine", computes ? "compute" : "copy");
}

// An immediate list, in order.
static inline ze_command_list_handle_t create_list(ze_context_handle_t context, ze_device_handle_t device, bool computes) {
    ze_command_queue_desc_t queue = {
        .stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
        .ordinal = find_group(device, computes).ordinal,
        .flags = ZE_COMMAND_QUEUE_FLAG_IN_ORDER,
        .mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
    };
    ze_command_list_handle_t list;
    ZE(zeCommandListCreateImmediate(context, device, &queue, &list));
    return list;
}
