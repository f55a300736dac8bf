// Every OpenCL function that a loader for Linux dispatches. The layer and psamp share the numbers.
#pragma once

// Where each gives its error code: in its result, through the argument with that index, or nowhere.
// A test holds this against the headers.
enum {
	RETURNED = -1,
	NO_RESULT = -2
};

// clang-format off
#define OPENCL_CALLS(X) \
	X(clBuildProgram, RETURNED) X(clCompileProgram, RETURNED) \
	X(clCreateKernelsInProgram, RETURNED) X(clCreateSubDevices, RETURNED) \
	X(clCreateSubDevicesEXT, RETURNED) X(clEnqueueAcquireEGLObjectsKHR, RETURNED) \
	X(clEnqueueAcquireGLObjects, RETURNED) X(clEnqueueBarrier, RETURNED) \
	X(clEnqueueBarrierWithWaitList, RETURNED) X(clEnqueueCopyBuffer, RETURNED) \
	X(clEnqueueCopyBufferRect, RETURNED) X(clEnqueueCopyBufferToImage, RETURNED) \
	X(clEnqueueCopyImage, RETURNED) X(clEnqueueCopyImageToBuffer, RETURNED) \
	X(clEnqueueFillBuffer, RETURNED) X(clEnqueueFillImage, RETURNED) \
	X(clEnqueueMarker, RETURNED) X(clEnqueueMarkerWithWaitList, RETURNED) \
	X(clEnqueueMigrateMemObjects, RETURNED) X(clEnqueueNDRangeKernel, RETURNED) \
	X(clEnqueueNativeKernel, RETURNED) X(clEnqueueReadBuffer, RETURNED) \
	X(clEnqueueReadBufferRect, RETURNED) X(clEnqueueReadImage, RETURNED) \
	X(clEnqueueReleaseEGLObjectsKHR, RETURNED) X(clEnqueueReleaseGLObjects, RETURNED) \
	X(clEnqueueSVMFree, RETURNED) X(clEnqueueSVMMap, RETURNED) \
	X(clEnqueueSVMMemFill, RETURNED) X(clEnqueueSVMMemcpy, RETURNED) \
	X(clEnqueueSVMMigrateMem, RETURNED) X(clEnqueueSVMUnmap, RETURNED) \
	X(clEnqueueTask, RETURNED) X(clEnqueueUnmapMemObject, RETURNED) \
	X(clEnqueueWaitForEvents, RETURNED) X(clEnqueueWriteBuffer, RETURNED) \
	X(clEnqueueWriteBufferRect, RETURNED) X(clEnqueueWriteImage, RETURNED) \
	X(clFinish, RETURNED) X(clFlush, RETURNED) X(clGetCommandQueueInfo, RETURNED) \
	X(clGetContextInfo, RETURNED) X(clGetDeviceAndHostTimer, RETURNED) \
	X(clGetDeviceIDs, RETURNED) X(clGetDeviceInfo, RETURNED) X(clGetEventInfo, RETURNED) \
	X(clGetEventProfilingInfo, RETURNED) X(clGetGLContextInfoKHR, RETURNED) \
	X(clGetGLObjectInfo, RETURNED) X(clGetGLTextureInfo, RETURNED) X(clGetHostTimer, RETURNED) \
	X(clGetImageInfo, RETURNED) X(clGetKernelArgInfo, RETURNED) X(clGetKernelInfo, RETURNED) \
	X(clGetKernelSubGroupInfo, RETURNED) X(clGetKernelSubGroupInfoKHR, RETURNED) \
	X(clGetKernelWorkGroupInfo, RETURNED) X(clGetMemObjectInfo, RETURNED) \
	X(clGetPipeInfo, RETURNED) X(clGetPlatformIDs, RETURNED) X(clGetPlatformInfo, RETURNED) \
	X(clGetProgramBuildInfo, RETURNED) X(clGetProgramInfo, RETURNED) \
	X(clGetSamplerInfo, RETURNED) X(clGetSupportedImageFormats, RETURNED) \
	X(clReleaseCommandQueue, RETURNED) X(clReleaseContext, RETURNED) \
	X(clReleaseDevice, RETURNED) X(clReleaseDeviceEXT, RETURNED) X(clReleaseEvent, RETURNED) \
	X(clReleaseKernel, RETURNED) X(clReleaseMemObject, RETURNED) X(clReleaseProgram, RETURNED) \
	X(clReleaseSampler, RETURNED) X(clRetainCommandQueue, RETURNED) \
	X(clRetainContext, RETURNED) X(clRetainDevice, RETURNED) X(clRetainDeviceEXT, RETURNED) \
	X(clRetainEvent, RETURNED) X(clRetainKernel, RETURNED) X(clRetainMemObject, RETURNED) \
	X(clRetainProgram, RETURNED) X(clRetainSampler, RETURNED) \
	X(clSetCommandQueueProperty, RETURNED) X(clSetContextDestructorCallback, RETURNED) \
	X(clSetDefaultDeviceCommandQueue, RETURNED) X(clSetEventCallback, RETURNED) \
	X(clSetKernelArg, RETURNED) X(clSetKernelArgSVMPointer, RETURNED) \
	X(clSetKernelExecInfo, RETURNED) X(clSetMemObjectDestructorCallback, RETURNED) \
	X(clSetProgramReleaseCallback, RETURNED) X(clSetProgramSpecializationConstant, RETURNED) \
	X(clSetUserEventStatus, RETURNED) X(clUnloadCompiler, RETURNED) \
	X(clUnloadPlatformCompiler, RETURNED) X(clWaitForEvents, RETURNED) X(clCloneKernel, 1) \
	X(clCreateBuffer, 4) X(clCreateBufferWithProperties, 5) X(clCreateCommandQueue, 3) \
	X(clCreateCommandQueueWithProperties, 3) X(clCreateContext, 5) \
	X(clCreateContextFromType, 4) X(clCreateEventFromEGLSyncKHR, 3) \
	X(clCreateEventFromGLsyncKHR, 2) X(clCreateFromEGLImageKHR, 5) X(clCreateFromGLBuffer, 3) \
	X(clCreateFromGLRenderbuffer, 3) X(clCreateFromGLTexture, 5) X(clCreateFromGLTexture2D, 5) \
	X(clCreateFromGLTexture3D, 5) X(clCreateImage, 5) X(clCreateImage2D, 7) \
	X(clCreateImage3D, 9) X(clCreateImageWithProperties, 6) X(clCreateKernel, 2) \
	X(clCreatePipe, 5) X(clCreateProgramWithBinary, 6) X(clCreateProgramWithBuiltInKernels, 4) \
	X(clCreateProgramWithIL, 3) X(clCreateProgramWithSource, 4) X(clCreateSampler, 4) \
	X(clCreateSamplerWithProperties, 2) X(clCreateSubBuffer, 4) X(clCreateUserEvent, 1) \
	X(clEnqueueMapBuffer, 9) X(clEnqueueMapImage, 11) X(clLinkProgram, 8) \
	X(clGetExtensionFunctionAddress, NO_RESULT) \
	X(clGetExtensionFunctionAddressForPlatform, NO_RESULT) X(clSVMAlloc, NO_RESULT) \
	X(clSVMFree, NO_RESULT)

enum opencl_call {
#define NUMBER(name, result) CALL_##name,
	OPENCL_CALLS(NUMBER)
#undef NUMBER
	OPENCL_CALL_COUNT
};
// clang-format on
