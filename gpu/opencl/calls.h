// Every OpenCL function that a loader for Linux dispatches. The layer and psamp share the numbers.
#pragma once

// How many arguments each has, and where it gives its error code: in its result, through the
// argument with that index, or nowhere. A test holds this against the headers.
enum {
	RETURNED = -1,
	NO_RESULT = -2
};

// clang-format off
#define OPENCL_CALLS(X) \
	X(clBuildProgram, 6, RETURNED) X(clCompileProgram, 9, RETURNED) \
	X(clCreateKernelsInProgram, 4, RETURNED) X(clCreateSubDevices, 5, RETURNED) \
	X(clCreateSubDevicesEXT, 5, RETURNED) X(clEnqueueAcquireEGLObjectsKHR, 6, RETURNED) \
	X(clEnqueueAcquireGLObjects, 6, RETURNED) X(clEnqueueBarrier, 1, RETURNED) \
	X(clEnqueueBarrierWithWaitList, 4, RETURNED) X(clEnqueueCopyBuffer, 9, RETURNED) \
	X(clEnqueueCopyBufferRect, 13, RETURNED) X(clEnqueueCopyBufferToImage, 9, RETURNED) \
	X(clEnqueueCopyImage, 9, RETURNED) X(clEnqueueCopyImageToBuffer, 9, RETURNED) \
	X(clEnqueueFillBuffer, 9, RETURNED) X(clEnqueueFillImage, 8, RETURNED) \
	X(clEnqueueMarker, 2, RETURNED) X(clEnqueueMarkerWithWaitList, 4, RETURNED) \
	X(clEnqueueMigrateMemObjects, 7, RETURNED) X(clEnqueueNDRangeKernel, 9, RETURNED) \
	X(clEnqueueNativeKernel, 10, RETURNED) X(clEnqueueReadBuffer, 9, RETURNED) \
	X(clEnqueueReadBufferRect, 14, RETURNED) X(clEnqueueReadImage, 11, RETURNED) \
	X(clEnqueueReleaseEGLObjectsKHR, 6, RETURNED) X(clEnqueueReleaseGLObjects, 6, RETURNED) \
	X(clEnqueueSVMFree, 8, RETURNED) X(clEnqueueSVMMap, 8, RETURNED) \
	X(clEnqueueSVMMemFill, 8, RETURNED) X(clEnqueueSVMMemcpy, 8, RETURNED) \
	X(clEnqueueSVMMigrateMem, 8, RETURNED) X(clEnqueueSVMUnmap, 5, RETURNED) \
	X(clEnqueueTask, 5, RETURNED) X(clEnqueueUnmapMemObject, 6, RETURNED) \
	X(clEnqueueWaitForEvents, 3, RETURNED) X(clEnqueueWriteBuffer, 9, RETURNED) \
	X(clEnqueueWriteBufferRect, 14, RETURNED) X(clEnqueueWriteImage, 11, RETURNED) \
	X(clFinish, 1, RETURNED) X(clFlush, 1, RETURNED) X(clGetCommandQueueInfo, 5, RETURNED) \
	X(clGetContextInfo, 5, RETURNED) X(clGetDeviceAndHostTimer, 3, RETURNED) \
	X(clGetDeviceIDs, 5, RETURNED) X(clGetDeviceInfo, 5, RETURNED) \
	X(clGetEventInfo, 5, RETURNED) X(clGetEventProfilingInfo, 5, RETURNED) \
	X(clGetGLContextInfoKHR, 5, RETURNED) X(clGetGLObjectInfo, 3, RETURNED) \
	X(clGetGLTextureInfo, 5, RETURNED) X(clGetHostTimer, 2, RETURNED) \
	X(clGetImageInfo, 5, RETURNED) X(clGetKernelArgInfo, 6, RETURNED) \
	X(clGetKernelInfo, 5, RETURNED) X(clGetKernelSubGroupInfo, 8, RETURNED) \
	X(clGetKernelSubGroupInfoKHR, 8, RETURNED) X(clGetKernelWorkGroupInfo, 6, RETURNED) \
	X(clGetMemObjectInfo, 5, RETURNED) X(clGetPipeInfo, 5, RETURNED) \
	X(clGetPlatformIDs, 3, RETURNED) X(clGetPlatformInfo, 5, RETURNED) \
	X(clGetProgramBuildInfo, 6, RETURNED) X(clGetProgramInfo, 5, RETURNED) \
	X(clGetSamplerInfo, 5, RETURNED) X(clGetSupportedImageFormats, 6, RETURNED) \
	X(clReleaseCommandQueue, 1, RETURNED) X(clReleaseContext, 1, RETURNED) \
	X(clReleaseDevice, 1, RETURNED) X(clReleaseDeviceEXT, 1, RETURNED) \
	X(clReleaseEvent, 1, RETURNED) X(clReleaseKernel, 1, RETURNED) \
	X(clReleaseMemObject, 1, RETURNED) X(clReleaseProgram, 1, RETURNED) \
	X(clReleaseSampler, 1, RETURNED) X(clRetainCommandQueue, 1, RETURNED) \
	X(clRetainContext, 1, RETURNED) X(clRetainDevice, 1, RETURNED) \
	X(clRetainDeviceEXT, 1, RETURNED) X(clRetainEvent, 1, RETURNED) \
	X(clRetainKernel, 1, RETURNED) X(clRetainMemObject, 1, RETURNED) \
	X(clRetainProgram, 1, RETURNED) X(clRetainSampler, 1, RETURNED) \
	X(clSetCommandQueueProperty, 4, RETURNED) X(clSetContextDestructorCallback, 3, RETURNED) \
	X(clSetDefaultDeviceCommandQueue, 3, RETURNED) X(clSetEventCallback, 4, RETURNED) \
	X(clSetKernelArg, 4, RETURNED) X(clSetKernelArgSVMPointer, 3, RETURNED) \
	X(clSetKernelExecInfo, 4, RETURNED) X(clSetMemObjectDestructorCallback, 3, RETURNED) \
	X(clSetProgramReleaseCallback, 3, RETURNED) \
	X(clSetProgramSpecializationConstant, 4, RETURNED) X(clSetUserEventStatus, 2, RETURNED) \
	X(clUnloadCompiler, 0, RETURNED) X(clUnloadPlatformCompiler, 1, RETURNED) \
	X(clWaitForEvents, 2, RETURNED) X(clCloneKernel, 2, 1) X(clCreateBuffer, 5, 4) \
	X(clCreateBufferWithProperties, 6, 5) X(clCreateCommandQueue, 4, 3) \
	X(clCreateCommandQueueWithProperties, 4, 3) X(clCreateContext, 6, 5) \
	X(clCreateContextFromType, 5, 4) X(clCreateEventFromEGLSyncKHR, 4, 3) \
	X(clCreateEventFromGLsyncKHR, 3, 2) X(clCreateFromEGLImageKHR, 6, 5) \
	X(clCreateFromGLBuffer, 4, 3) X(clCreateFromGLRenderbuffer, 4, 3) \
	X(clCreateFromGLTexture, 6, 5) X(clCreateFromGLTexture2D, 6, 5) \
	X(clCreateFromGLTexture3D, 6, 5) X(clCreateImage, 6, 5) X(clCreateImage2D, 8, 7) \
	X(clCreateImage3D, 10, 9) X(clCreateImageWithProperties, 7, 6) X(clCreateKernel, 3, 2) \
	X(clCreatePipe, 6, 5) X(clCreateProgramWithBinary, 7, 6) \
	X(clCreateProgramWithBuiltInKernels, 5, 4) X(clCreateProgramWithIL, 4, 3) \
	X(clCreateProgramWithSource, 5, 4) X(clCreateSampler, 5, 4) \
	X(clCreateSamplerWithProperties, 3, 2) X(clCreateSubBuffer, 5, 4) \
	X(clCreateUserEvent, 2, 1) X(clEnqueueMapBuffer, 10, 9) X(clEnqueueMapImage, 12, 11) \
	X(clLinkProgram, 9, 8) X(clGetExtensionFunctionAddress, 1, NO_RESULT) \
	X(clGetExtensionFunctionAddressForPlatform, 2, NO_RESULT) X(clSVMAlloc, 4, NO_RESULT) \
	X(clSVMFree, 2, NO_RESULT)

enum opencl_call {
#define NUMBER(name, ...) CALL_##name,
	OPENCL_CALLS(NUMBER)
#undef NUMBER
	OPENCL_CALL_COUNT
};
// clang-format on
