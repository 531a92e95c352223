/* The driver's streams, graphs and kernels.
 *
 * Work is done as soon as it is queued, unless its stream is capturing a graph. Copies and fills
 * are real. A kernel is recorded by its name, and is not run.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stand_in.h"

/* One piece of work, which may be a node of a graph. */
typedef struct CUgraphNode_st {
  enum { NOTHING, LAUNCH, COPY, FILL, CHILD } kind;
  const char* name; /* A kernel's, or the direction of a copy. */
  char* to;
  const char* from;
  size_t size, width; /* In bytes: of the whole, and of a fill's value. */
  uint32_t value;
  CUgraph child;
  CUgraphNode next;
} Work;

/* Its nodes run in the order in which they were added, which their dependencies allow. */
struct CUgraph_st {
  CUgraphNode first, last;
};

struct CUstream_st {
  CUcontext context;
  int gpu;
  CUgraph capturing;
};

static void run(int gpu, const Work* work) {
  char size[32];
  switch (work->kind) {
    case LAUNCH:
      record(gpu, "launch", work->name);
      break;
    case COPY:
      memmove(work->to, work->from, work->size);
      snprintf(size, sizeof size, "%zu", work->size);
      record(gpu, work->name, size);
      break;
    case FILL:
      for (size_t at = 0; at < work->size; at += work->width)
        memcpy(work->to + at, &work->value, work->width);
      break;
    case CHILD:
      for (CUgraphNode node = work->child->first; node; node = node->next) run(gpu, node);
      break;
    case NOTHING:
      break;
  }
}

static CUresult add(CUgraphNode* added, CUgraph graph, Work work) {
  CUgraphNode node = new_handle();
  *node = work;
  *(graph->last ? &graph->last->next : &graph->first) = node;
  graph->last = node;
  if (added) *added = node;
  return CUDA_SUCCESS;
}

static CUresult replace(CUgraphNode node, Work work) {
  work.next = node->next;
  *node = work;
  return CUDA_SUCCESS;
}

static CUresult queue(CUstream stream, Work work) {
  if (work.kind != COPY && setting("STAND_IN_LAUNCHES_FAIL", 0)) return CUDA_ERROR_LAUNCH_FAILED;
  if (stream && stream->capturing) return add(NULL, stream->capturing, work);
  run(stream ? stream->gpu : current_gpu(), &work);
  return CUDA_SUCCESS;
}

/* Streams and events. */

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  *stream = new_handle();
  (*stream)->gpu = current_gpu();
  return cuCtxGetCurrent(&(*stream)->context);
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int) {
  return cuStreamCreate(stream, flags);
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  if (!stream) return cuCtxGetCurrent(context);
  *context = stream->context;
  return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream, CUhostFn function, void* argument) {
  function(argument);
  return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent, CUevent) {
  *milliseconds = 1;
  return CUDA_SUCCESS;
}

CREATES(cuEventCreate)
SUCCEEDS(cuEventDestroy_v2)
SUCCEEDS(cuEventQuery)
SUCCEEDS(cuEventRecord)
SUCCEEDS(cuEventSynchronize)
SUCCEEDS(cuStreamDestroy_v2)
SUCCEEDS(cuStreamQuery)
SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuStreamWaitEvent)

/* Copies and fills. */

static Work copy(const char* direction, CUdeviceptr to, CUdeviceptr from, size_t size) {
  return (Work){COPY, direction, (char*)to, (char*)from, .size = size};
}

static Work fill(CUdeviceptr to, uint32_t value, size_t width, size_t count) {
  return (Work){FILL, .to = (char*)to, .size = width * count, .width = width, .value = value};
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return queue(stream, copy("upload", to, (CUdeviceptr)from, size));
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return queue(stream, copy("download", (CUdeviceptr)to, from, size));
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return queue(stream, copy("copy", to, from, size));
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) {
  return cuMemcpyHtoDAsync(to, from, size, NULL);
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) {
  return cuMemcpyDtoHAsync(to, from, size, NULL);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t size,
                           CUstream stream) {
  return cuMemcpyDtoDAsync(to, from, size, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return queue(stream, fill(to, value, 1, count));
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return queue(stream, fill(to, value, 4, count));
}

/* Kernels. A function's handle is its name. */

static Work kernel(CUfunction function) { return (Work){LAUNCH, .name = (const char*)function}; }

int launch(CUstream stream, const char* name) { return queue(stream, kernel((CUfunction)name)); }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
  *function = (CUfunction)strdup(name);
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  /* The driver would have to compile anything but a cubin. */
  record(current_gpu(), "load", memcmp(image, "\177ELF", 4) ? "other" : "cubin");
  *module = new_handle();
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadFatBinary(CUmodule* module, const void* image) {
  return cuModuleLoadData(module, image);
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*, void**) {
  return cuModuleLoadData(module, image);
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction) {
  *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0;
  return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, CUfunction, int, size_t,
                                                              unsigned) {
  *blocks = 2;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, unsigned, CUstream stream, void**, void**) {
  return queue(stream, kernel(function));
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void**, void**) {
  return queue(config->hStream, kernel(function));
}

SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuFuncSetCacheConfig)
SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuTensorMapEncodeTiled)

/* Graphs. An executable graph is the graph itself, so updating a node changes both. */

static Work copy_node(const CUDA_MEMCPY3D* p) {
  return copy("copy", p->dstDevice, p->srcDevice, p->WidthInBytes);
}

static Work fill_node(const CUDA_MEMSET_NODE_PARAMS* p) {
  return fill(p->dst, p->value, p->elementSize, p->width);
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t,
                              const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return add(node, graph, kernel(parameters->func));
}

CUresult cuGraphAddMemcpyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t,
                              const CUDA_MEMCPY3D* parameters, CUcontext) {
  return add(node, graph, copy_node(parameters));
}

CUresult cuGraphAddMemsetNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t,
                              const CUDA_MEMSET_NODE_PARAMS* parameters, CUcontext) {
  return add(node, graph, fill_node(parameters));
}

CUresult cuGraphAddChildGraphNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t,
                                  CUgraph child) {
  return add(node, graph, (Work){CHILD, .child = child});
}

CUresult cuGraphAddEmptyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t) {
  return add(node, graph, (Work){NOTHING});
}

CUresult cuGraphAddNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*,
                        const CUgraphEdgeData*, size_t, CUgraphNodeParams* parameters) {
  switch (parameters->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      return add(node, graph, kernel(parameters->kernel.func));
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      return add(node, graph, copy_node(&parameters->memcpy.copyParams));
    case CU_GRAPH_NODE_TYPE_GRAPH:
      return add(node, graph, (Work){CHILD, .child = parameters->graph.graph});
    case CU_GRAPH_NODE_TYPE_CONDITIONAL: /* No kernel sets its condition, so no branch runs. */
      parameters->conditional.phGraph_out = new_handle();
      for (unsigned i = 0; i < parameters->conditional.size; i++)
        parameters->conditional.phGraph_out[i] = new_handle();
      return add(node, graph, (Work){NOTHING});
    default:
      return CUDA_ERROR_NOT_SUPPORTED;
  }
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec, CUgraphNode node,
                                        const CUDA_MEMCPY3D* parameters, CUcontext) {
  return replace(node, copy_node(parameters));
}

CUresult cuGraphExecMemsetNodeSetParams(CUgraphExec, CUgraphNode node,
                                        const CUDA_MEMSET_NODE_PARAMS* parameters, CUcontext) {
  return replace(node, fill_node(parameters));
}

CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec, CUgraphNode node, CUgraph child) {
  return replace(node, (Work){CHILD, .child = child});
}

CUresult cuGraphExecNodeSetParams(CUgraphExec, CUgraphNode node, CUgraphNodeParams* parameters) {
  if (parameters->type != CU_GRAPH_NODE_TYPE_MEMCPY) return CUDA_SUCCESS;
  return replace(node, copy_node(&parameters->memcpy.copyParams));
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  size_t found = 0;
  for (CUgraphNode node = graph->first; node; node = node->next, found++)
    if (nodes && found < *count) nodes[found] = node;
  *count = found;
  return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
  static const CUgraphNodeType types[] = {
      [NOTHING] = CU_GRAPH_NODE_TYPE_EMPTY, [LAUNCH] = CU_GRAPH_NODE_TYPE_KERNEL,
      [COPY] = CU_GRAPH_NODE_TYPE_MEMCPY,   [FILL] = CU_GRAPH_NODE_TYPE_MEMSET,
      [CHILD] = CU_GRAPH_NODE_TYPE_GRAPH,
  };
  *type = types[node->kind];
  return CUDA_SUCCESS;
}

CUresult cuGraphGetRootNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  if (nodes && *count) *nodes = graph->first;
  *count = graph->first != NULL;
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  *executable = (CUgraphExec)graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return queue(stream, (Work){CHILD, .child = (CUgraph)executable});
}

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode*,
                                     const CUgraphEdgeData*, size_t, CUstreamCaptureMode) {
  stream->capturing = graph;
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  int active = stream && stream->capturing;
  *status = active ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  *graph = stream->capturing;
  stream->capturing = NULL;
  return CUDA_SUCCESS;
}

CREATES(cuGraphCreate)
SUCCEEDS(cuGraphDestroy)
SUCCEEDS(cuGraphExecDestroy)
SUCCEEDS(cuGraphExecKernelNodeSetParams_v2)
