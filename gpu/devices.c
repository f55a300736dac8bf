#include "gpu/devices.h"

#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>

#include "core/io.h"

static bool read_file(struct text *out, const char *folder, const char *name)
{
	scoped_free char *path = must_format("%s/%s", folder ?: "", name);
	scoped_fd fd = folder ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
	text_truncate(out, 0);
	return fd >= 0 && read_rest(fd, out, 16 * KIB) && out->len;
}

static uint64_t property(const char *properties, const char *key)
{
	for (const char *line = properties; line; line = strchr(line + 1, '\n')) {
		const char *start = line + (*line == '\n');
		if (starts_with(start, key) && start[strlen(key)] == ' ')
			return strtoull(start + strlen(key), NULL, 10);
	}
	return 0;
}

static char *first_match(const char *folder, const char *pattern)
{
	scoped_free char *whole = must_format("%s/%s", folder, pattern);
	glob_t found;
	char *path = glob(whole, 0, NULL, &found) == 0 ? must_strdup(found.gl_pathv[0]) : NULL;
	globfree(&found);
	return path;
}

void gpu_devices_list(struct gpu_devices *devices, const char *sysfs)
{
	scoped_text text = { 0 };
	for (int64_t node = 0;; node++) {
		scoped_free char *folder = must_format(
			"%s/devices/virtual/kfd/kfd/topology/nodes/%" PRId64, sysfs, node);
		if (access(folder, F_OK) < 0)
			return;
		// A container may read only the nodes of the GPUs that it was given.
		struct gpu_device device = { .index = (int64_t)devices->len, .node = node };
		if (!read_file(&text, folder, "gpu_id") ||
		    !(device.driver_id = strtoull(text.at, NULL, 10)) ||
		    !read_file(&text, folder, "properties"))
			continue;
		uint64_t version = property(text.at, "gfx_target_version");
		if (version)
			format_array(device.architecture, "gfx%" PRIu64 "%" PRIu64 "%" PRIx64,
				     version / 10000, version / 100 % 100, version % 100);
		device.unique_id = property(text.at, "unique_id");
		device.pci_place =
			property(text.at, "domain") << 32 | property(text.at, "location_id");
		device.folder = must_format("%s/class/drm/renderD%" PRIu64 "/device", sysfs,
					    property(text.at, "drm_render_minor"));
		device.sensors = first_match(device.folder, "hwmon/hwmon*");
		if (read_file(&text, device.folder, "product_name"))
			format_array(device.name, "%.*s", (int)strcspn(text.at, "\n"), text.at);
		vec_push(devices, device);
	}
}

void gpu_devices_fini(struct gpu_devices *devices)
{
	vec_each(device, devices) {
		free(device->folder);
		free(device->sensors);
	}
	vec_fini(devices);
}

const struct gpu_device *gpu_devices_find(const struct gpu_devices *devices,
					  struct gpu_identity identity)
{
	const struct gpu_device *found = NULL;
	size_t count = 0;
	vec_each(device, devices) {
		if (identity.driver_id
			    ? device->driver_id == identity.driver_id
			    : identity.pci_place && device->pci_place == identity.pci_place) {
			found = device;
			count++;
		}
	}
	return count == 1 ? found : NULL;
}

void gpu_device_read_sensors(const struct gpu_device *device,
			     void (*visit)(const char *name, int64_t value, const char *unit,
					   void *context),
			     void *context)
{
	// Of two files for one value, the first that is there counts.
	static const struct {
		bool is_sensor;
		const char *files[2], *name, *unit;
	} values[] = {
		{ false, { "gpu_busy_percent" }, "busy", "percent" },
		{ false, { "mem_info_vram_used" }, "memory", "bytes" },
		{ true, { "temp1_input", "temp2_input" }, "temperature", "millicelsius" },
		{ true, { "power1_average", "power1_input" }, "power", "microwatts" },
		{ true, { "freq1_input" }, "clock", "hertz" },
	};
	scoped_text text = { 0 };
	for (size_t i = 0; i < ARRAY_SIZE(values); i++) {
		const char *folder = values[i].is_sensor ? device->sensors : device->folder;
		if (!read_file(&text, folder, values[i].files[0]) &&
		    !(values[i].files[1] && read_file(&text, folder, values[i].files[1])))
			continue;
		char *end;
		int64_t value = strtoll(text.at, &end, 10);
		if (end > text.at && value >= 0)
			visit(values[i].name, value, values[i].unit, context);
	}
}
