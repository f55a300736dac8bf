#include "instrument/hip_calls.h"

#include <inttypes.h>

// A letter for each word: b bytes, 2 and 4 a count of units of that size, w and
// h a rectangle's width in bytes and its height, k a hipMemcpyKind, s a stream, e an event, p an
// address, d a device, x a graph, K a kernel, G and B the two words of a grid's and a block's dim3,
// g and l three words of the same, m shared memory. A dot is passed over.
static const struct signature {
	const char *name, *words, *direction;
} signatures[] = {
	// clang-format off
	{ "hipDrvMemcpy3DAsync", ".s", NULL },
	{ "hipEventDestroy", "e", NULL },
	{ "hipEventQuery", "e", NULL },
	{ "hipEventRecord", "es", NULL },
	{ "hipEventRecordWithFlags", "es", NULL },
	{ "hipEventSynchronize", "e", NULL },
	{ "hipExtLaunchKernel", "KG.B..ms", NULL },
	{ "hipExtMallocWithFlags", ".b", NULL },
	{ "hipExtModuleLaunchKernel", "Kg..l..ms", NULL },
	{ "hipFree", "p", NULL },
	{ "hipFreeAsync", "ps", NULL },
	{ "hipGraphLaunch", "xs", NULL },
	{ "hipHccModuleLaunchKernel", "Kg..l..ms", NULL },
	{ "hipHostAlloc", ".b", NULL },
	{ "hipHostFree", "p", NULL },
	{ "hipHostMalloc", ".b", NULL },
	{ "hipHostRegister", "pb", NULL },
	{ "hipHostUnregister", "p", NULL },
	{ "hipLaunchByPtr", "K", NULL },
	{ "hipLaunchCooperativeKernel", "KG.B..ms", NULL },
	{ "hipLaunchHostFunc", "s", NULL },
	{ "hipLaunchKernel", "KG.B..ms", NULL },
	{ "hipMalloc", ".b", NULL },
	{ "hipMallocAsync", ".bs", NULL },
	{ "hipMallocFromPoolAsync", ".b.s", NULL },
	{ "hipMallocHost", ".b", NULL },
	{ "hipMallocManaged", ".b", NULL },
	{ "hipMallocPitch", "..wh", NULL },
	{ "hipMemCreate", ".b", NULL },
	{ "hipMemPrefetchAsync", ".bds", NULL },
	{ "hipMemcpy", "..bk", NULL },
	{ "hipMemcpy2D", "....whk", NULL },
	{ "hipMemcpy2DAsync", "....whks", NULL },
	{ "hipMemcpy3DAsync", ".s", NULL },
	{ "hipMemcpyAsync", "..bks", NULL },
	{ "hipMemcpyDtoD", "..b", "gpu-to-gpu" },
	{ "hipMemcpyDtoDAsync", "..bs", "gpu-to-gpu" },
	{ "hipMemcpyDtoH", "..b", "gpu-to-host" },
	{ "hipMemcpyDtoHAsync", "..bs", "gpu-to-host" },
	{ "hipMemcpyFromSymbol", "..b.k", NULL },
	{ "hipMemcpyFromSymbolAsync", "..b.ks", NULL },
	{ "hipMemcpyHtoD", "..b", "host-to-gpu" },
	{ "hipMemcpyHtoDAsync", "..bs", "host-to-gpu" },
	{ "hipMemcpyPeer", "....b", "gpu-to-gpu" },
	{ "hipMemcpyPeerAsync", "....bs", "gpu-to-gpu" },
	{ "hipMemcpyToSymbol", "..b.k", NULL },
	{ "hipMemcpyToSymbolAsync", "..b.ks", NULL },
	{ "hipMemcpyWithStream", "..bks", NULL },
	{ "hipMemset", "..b", NULL },
	{ "hipMemset2D", "...wh", NULL },
	{ "hipMemset2DAsync", "...whs", NULL },
	{ "hipMemsetAsync", "..bs", NULL },
	{ "hipMemsetD16", "..2", NULL },
	{ "hipMemsetD16Async", "..2s", NULL },
	{ "hipMemsetD32", "..4", NULL },
	{ "hipMemsetD32Async", "..4s", NULL },
	{ "hipMemsetD8", "..b", NULL },
	{ "hipMemsetD8Async", "..bs", NULL },
	{ "hipModuleLaunchCooperativeKernel", "Kg..l..ms", NULL },
	{ "hipModuleLaunchKernel", "Kg..l..ms", NULL },
	{ "hipSetDevice", "d", NULL },
	{ "hipStreamAddCallback", "s", NULL },
	{ "hipStreamBeginCapture", "s", NULL },
	{ "hipStreamDestroy", "s", NULL },
	{ "hipStreamEndCapture", "s", NULL },
	{ "hipStreamQuery", "s", NULL },
	{ "hipStreamSynchronize", "s", NULL },
	{ "hipStreamWaitEvent", "se", NULL },
	// clang-format on
};

static int compare_names(const void *name, const void *signature)
{
	return strcmp(name, ((const struct signature *)signature)->name);
}

static const struct signature *signature_of(const struct hip_call *call)
{
	return bsearch(call->name, signatures, ARRAY_SIZE(signatures), sizeof(*signatures),
		       compare_names);
}

uint32_t hip_stack_words(const char *name)
{
	enum {
		REGISTERS = 6
	};
	const struct signature *signature = signature_of(&(struct hip_call){ .name = name });
	return signature ? (uint32_t)MAX(strlen(signature->words), REGISTERS) - REGISTERS : 0;
}

uint64_t hip_launched_by(const struct hip_call *call)
{
	const struct signature *signature = signature_of(call);
	return signature && signature->words[0] == 'K' ? call->words[0] : 0;
}

static void write_sizes(struct text *out, const char *name, uint64_t x, uint64_t y, uint64_t z)
{
	text_printf(out, " %s=%" PRIu32 "x%" PRIu32 "x%" PRIu32, name, (uint32_t)x, (uint32_t)y,
		    (uint32_t)z);
}

// With hipMemcpyDefault, HIP tells the direction from the addresses.
static const char *direction_of(uint32_t kind)
{
	static const char *const kinds[] = { "host-to-host", "host-to-gpu", "gpu-to-host",
					     "gpu-to-gpu", "default" };
	enum {
		WITHOUT_COMPUTE_UNITS = 1024
	};
	return kind < ARRAY_SIZE(kinds)	       ? kinds[kind]
	       : kind == WITHOUT_COMPUTE_UNITS ? "gpu-to-gpu"
					       : "invalid";
}

// Returns the bytes that the word tells of, or UNKNOWN.
static int64_t write_word(struct text *out, const struct hip_call *call, char letter,
			  const uint64_t *word)
{
	// These two count work-items, where the other launches count blocks.
	bool counts_items = starts_with(call->name, "hipExtM") || starts_with(call->name, "hipHcc");
	uint64_t bytes = letter == 'w' ? word[0] * word[1] : *word;
	switch (letter) {
	case '2':
	case '4':
		bytes *= (uint64_t)(letter - '0');
		// fall through
	case 'b':
	case 'w':
		text_printf(out, " bytes=%" PRIu64, bytes);
		return (int64_t)MIN(bytes, INT64_MAX);
	case 'k':
		text_printf(out, " direction=%s", direction_of((uint32_t)*word));
		break;
	case 'G':
	case 'B':
		write_sizes(out, letter == 'G' ? "grid" : "block", *word, *word >> 32, word[1]);
		break;
	case 'g':
	case 'l':
		write_sizes(out,
			    letter == 'l'  ? "block"
			    : counts_items ? "items"
					   : "grid",
			    word[0], word[1], word[2]);
		break;
	case 'm':
		if ((uint32_t)*word)
			text_printf(out, " shared=%" PRIu32, (uint32_t)*word);
		break;
	case 'd':
		text_printf(out, " device=%" PRId32, (int32_t)*word);
		break;
	case 's':
	case 'e':
	case 'p':
	case 'x':
		text_printf(out, " %s=%#" PRIx64,
			    letter == 's'   ? "stream"
			    : letter == 'e' ? "event"
			    : letter == 'p' ? "address"
					    : "graph",
			    *word);
		break;
	default:
		break;
	}
	return UNKNOWN;
}

// The kernel comes last, as its name can have spaces.
int64_t hip_write_arguments(struct text *out, const struct hip_call *call)
{
	const struct signature *signature = signature_of(call);
	int64_t bytes = UNKNOWN;
	for (size_t i = 0; signature && signature->words[i]; i++) {
		int64_t told = write_word(out, call, signature->words[i], call->words + i);
		bytes = MAX(bytes, told);
		if (told != UNKNOWN && signature->direction)
			text_printf(out, " direction=%s", signature->direction);
	}
	if (signature && signature->words[0] == 'K' && call->kernel)
		text_printf(out, " kernel=%s", call->kernel);
	else if (signature && signature->words[0] == 'K')
		text_printf(out, " kernel=%#" PRIx64, call->words[0]);
	return bytes;
}

void hip_write_result(struct text *out, const char *name, uint32_t result)
{
	static const char *const others[] = {
		"hipGetErrorName",	"hipGetErrorString",	 "hipApiName",
		"hipKernelNameRef",	"hipKernelNameRefByPtr", "hipGetCmdName",
		"hipCreateChannelDesc", "hipGetStreamDeviceId",	 "hipRegisterTracerCallback"
	};
	static const struct {
		uint32_t code;
		const char *name;
	} errors[] = {
		{ 0, "hipSuccess" },
		{ 1, "hipErrorInvalidValue" },
		{ 2, "hipErrorOutOfMemory" },
		{ 3, "hipErrorNotInitialized" },
		{ 4, "hipErrorDeinitialized" },
		{ 9, "hipErrorInvalidConfiguration" },
		{ 17, "hipErrorInvalidDevicePointer" },
		{ 21, "hipErrorInvalidMemcpyDirection" },
		{ 98, "hipErrorInvalidDeviceFunction" },
		{ 100, "hipErrorNoDevice" },
		{ 101, "hipErrorInvalidDevice" },
		{ 200, "hipErrorInvalidImage" },
		{ 201, "hipErrorInvalidContext" },
		{ 209, "hipErrorNoBinaryForGpu" },
		{ 400, "hipErrorInvalidHandle" },
		{ 500, "hipErrorNotFound" },
		{ 600, "hipErrorNotReady" },
		{ 700, "hipErrorIllegalAddress" },
		{ 701, "hipErrorLaunchOutOfResources" },
		{ 704, "hipErrorPeerAccessAlreadyEnabled" },
		{ 719, "hipErrorLaunchFailure" },
		{ 801, "hipErrorNotSupported" },
		{ 900, "hipErrorStreamCaptureUnsupported" },
		{ 999, "hipErrorUnknown" },
	};
	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		if (same_string(name, others[i]))
			return;
	for (size_t i = 0; i < ARRAY_SIZE(errors); i++) {
		if (errors[i].code == result) {
			text_add(out, errors[i].name);
			return;
		}
	}
	text_printf(out, "hipError %" PRIu32, result);
}
