/* The driver's devices, contexts and memory. Each GPU is an H100, and its memory is the host's. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "stand_in.h"

enum { MOST_GPUS = 16, GRANULARITY = 2 << 20 };

static const size_t TOTAL_MEMORY = 84942979072;
/* XLA's allocator takes 3% of what it reserves in host memory, so it is offered little. */
static const size_t OFFERED_MEMORY = (size_t)2 << 30;

struct CUctx_st {
  int gpu;
};

static struct CUctx_st contexts[MOST_GPUS];
static _Thread_local CUcontext current;

int setting(const char* name, int otherwise) {
  const char* text = getenv(name);
  return text ? atoi(text) : otherwise;
}

void* new_handle(void) { return calloc(1, 256); }

void record(int gpu, const char* kind, const char* detail) {
  const char* path = getenv("STAND_IN_LOG");
  int file = path ? open(path, O_WRONLY | O_APPEND | O_CREAT, 0644) : -1;
  if (file >= 0) {
    dprintf(file, "%d\t%s\t%s\n", gpu, kind, detail);
    close(file);
  }
}

int current_gpu(void) { return current ? current->gpu : 0; }

/* Devices. */

static int gpu_count(void) {
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  return visible && !*visible ? 0 : setting("STAND_IN_GPUS", 1);
}

CUresult cuInit(unsigned) { return gpu_count() ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }

CUresult cuDriverGetVersion(int* version) {
  *version = setting("STAND_IN_DRIVER", 13000);
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult, const char** name) {
  *name = "CUDA_ERROR_STAND_IN";
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult, const char** text) {
  *text = "the stand-in was told to fail";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = gpu_count();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return ordinal < gpu_count() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  snprintf(name, size, "NVIDIA H100 80GB HBM3");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char* id, int size, CUdevice device) {
  snprintf(id, size, "0000:%02x:00.0", device + 1);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  memset(uuid, device + 1, sizeof *uuid);
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* size, CUdevice) {
  *size = TOTAL_MEMORY;
  return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice, CUdevice) {
  *can = setting("STAND_IN_PEER_ACCESS", 1);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  static const int h100[CU_DEVICE_ATTRIBUTE_MAX] = {
      [CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT] = 3,
      [CU_DEVICE_ATTRIBUTE_CLOCK_RATE] = 1980000,
      [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 9,
      [CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH] = 5120,
      [CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = 50 << 20,
      [CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR] = 32,
      [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X] = 1024,
      [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y] = 1024,
      [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z] = 64,
      [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X] = INT32_MAX,
      [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y] = 65535,
      [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z] = 65535,
      [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK] = 65536,
      [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR] = 65536,
      [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK] = 49152,
      [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = 232448,
      [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR] = 233472,
      [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024,
      [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = 2048,
      [CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE] = 2619000,
      [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 132,
      [CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK] = 1024,
      [CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING] = 1,
      [CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED] = 1,
      [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = 32,
  };
  *value = attribute < CU_DEVICE_ATTRIBUTE_MAX ? h100[attribute] : 0;
  return CUDA_SUCCESS;
}

/* Contexts. */

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* active) {
  *flags = *active = 0;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  if (setting("STAND_IN_BUSY", 0)) return CUDA_ERROR_DEVICE_UNAVAILABLE;
  record(device, "context", "");
  contexts[device].gpu = device;
  *context = &contexts[device];
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  current = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = current;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  *device = current_gpu();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = -5;
  return CUDA_SUCCESS;
}

SUCCEEDS(cuCtxEnablePeerAccess)
SUCCEEDS(cuCtxSynchronize)
SUCCEEDS(cuDevicePrimaryCtxRelease_v2)
SUCCEEDS(cuDevicePrimaryCtxSetFlags_v2)

/* Memory. It is zero at first, and costs nothing until it is touched. */

static CUresult allocate(void* address, size_t size) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  char* start = mmap(NULL, size + GRANULARITY, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (start == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  *(char**)address = start + -(uintptr_t)start % GRANULARITY;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) { return allocate(address, size); }

CUresult cuMemHostAlloc(void** address, size_t size, unsigned) { return allocate(address, size); }

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t size, size_t, CUdeviceptr,
                             unsigned long long) {
  return allocate(address, size);
}

CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* size, CUmodule, const char* name) {
  if (strstr(name, "nvshmem")) return CUDA_ERROR_NOT_FOUND; /* Is the module linked with it? */
  const size_t room = 16 << 20; /* No module is read, so any constant gets this much. */
  if (size) *size = room;
  return allocate(address, room);
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  *free = *total = OFFERED_MEMORY;
  return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t* size, const CUmemAllocationProp*,
                                       CUmemAllocationGranularity_flags) {
  *size = GRANULARITY;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr) {
  if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT) *(CUcontext*)value = current;
  if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) *(int*)value = current_gpu();
  if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) *(int*)value = CU_MEMORYTYPE_DEVICE;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values,
                                CUdeviceptr address) {
  for (unsigned i = 0; i < count; i++) cuPointerGetAttribute(values[i], attributes[i], address);
  return CUDA_SUCCESS;
}

CREATES(cuMemCreate)
SUCCEEDS(cuMemAddressFree)
SUCCEEDS(cuMemFreeHost)
SUCCEEDS(cuMemFree_v2)
SUCCEEDS(cuMemMap)
SUCCEEDS(cuMemRelease)
SUCCEEDS(cuMemSetAccess)
SUCCEEDS(cuMemUnmap)
