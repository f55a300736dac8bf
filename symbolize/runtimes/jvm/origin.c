#include "symbolize/runtimes/jvm/origin.h"

#include "symbolize/runtimes/frames.h"

bool jvm_is_in_jdk(const char *function)
{
	return symbol_has_prefix_among(function,
				       NAMES("java.", "javax.", "jdk.", "sun.", "com.sun."));
}

// A frame does not say from which jar it is, so the common libraries are known by their packages.
static enum code_origin origin_of_method(const char *function)
{
	if (symbol_has_prefix_among(function,
				    NAMES("java.lang.Thread.", "java.lang.Object.",
					  "jdk.internal.misc.", "java.util.concurrent.locks.")))
		return ORIGIN_LIBRARY;
	if (jvm_is_in_jdk(function))
		return ORIGIN_STANDARD;
	return symbol_has_prefix_among(
		       function,
		       NAMES("akka.", "ch.qos.", "clojure.", "com.fasterxml.", "com.google.",
			     "com.mysql.", "com.zaxxer.", "io.grpc.", "io.netty.", "io.undertow.",
			     "jakarta.", "kotlin.", "kotlinx.", "okhttp3.", "org.apache.",
			     "org.eclipse.", "org.hibernate.", "org.junit.", "org.postgresql.",
			     "org.slf4j.", "org.springframework.", "reactor.", "scala."))
		       ? ORIGIN_PACKAGE
		       : ORIGIN_USER;
}

enum code_origin jvm_origin_of(const struct stored_frame *frame)
{
	if (frame->kind == FRAME_JAVA &&
	    (strstr(frame->function, "$$Lambda") ||
	     starts_with(frame->function, "java.lang.invoke.LambdaForm$")))
		return ORIGIN_GLUE;
	if (frame->kind == FRAME_JAVA)
		return origin_of_method(frame->function);
	// Its stubs have a name and no module.
	bool is_stub = frame->kind == FRAME_JIT && !*frame->module;
	return is_stub ||
			       symbol_has_prefix_among(frame->module_name,
						       NAMES("libjvm.so", "libjli.so", "libjava.so",
							     "libnio.so", "libnet.so")) ||
			       (same_string(frame->module_name, "java") &&
				strstr(frame->module, "/bin/java"))
		       ? ORIGIN_LIBRARY
		       : ORIGIN_USER;
}
