"""AMD's real runtimes, over the simulated driver or, with PSAMP_TEST_REAL_GPU=1, over a GPU."""

import os
import subprocess
from pathlib import Path

from tests.support.builder import FIXTURES, PATH, Builder
from tests.support.machine import Word
from tests.support.tools import TOOLS

IS_REAL = bool(os.environ.get("PSAMP_TEST_REAL_GPU"))
ROCM = Path(os.environ.get("ROCM_PATH", "/opt/rocm"))
# Where each runtime's libraries are.
RUNTIMES = {"system": ROCM / "lib" if ROCM.exists() else Path("/usr/lib/x86_64-linux-gnu")}
if not IS_REAL:
    RUNTIMES["conda"] = TOOLS / "rocm/lib"
if other := os.environ.get("PSAMP_TEST_ROCM_LIBRARIES"):
    RUNTIMES["system"] = Path(other)


def write_sysfs(root: Path, gpus: int = 2) -> Path:
    """The driver's files for that many of gfx906. The second has no sensors."""

    def put(path: str, content: object = None, **properties: int) -> None:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        lines = [content] if content is not None else [f"{k} {v}" for k, v in properties.items()]
        (root / path).write_text("".join(f"{line}\n" for line in lines))

    top = "devices/virtual/kfd/kfd/topology"
    put(f"{top}/generation_id", 1)
    put(f"{top}/system_properties", platform_oem=0, platform_id=0, platform_rev=0)
    put(f"{top}/nodes/0/gpu_id", 0)
    put(
        f"{top}/nodes/0/properties",
        cpu_cores_count=os.cpu_count() or 1,
        simd_count=0,
        mem_banks_count=1,
        caches_count=0,
        io_links_count=gpus,
        cpu_core_id_base=0,
    )
    put(f"{top}/nodes/0/mem_banks/0/properties", heap_type=0, size_in_bytes=16 << 30)
    for node in range(1, gpus + 1):
        put(f"{top}/nodes/{node}/gpu_id", 1000 + node)
        put(
            f"{top}/nodes/{node}/properties",
            cpu_cores_count=0,
            simd_count=16,
            mem_banks_count=1,
            caches_count=1,
            io_links_count=1,
            max_waves_per_simd=10,
            lds_size_in_kb=64,
            wave_front_size=64,
            array_count=1,
            simd_arrays_per_engine=1,
            cu_per_simd_array=4,
            simd_per_cu=4,
            max_slots_scratch_cu=32,
            gfx_target_version=90006,
            vendor_id=4098,
            device_id=26273,
            location_id=256 * node,
            drm_render_minor=127 + node,
            num_sdma_engines=2,
            fw_version=470,
            capability=0x2000 | 0x20000000,  # 64-bit doorbells, and firmware for a debugger
            unique_id=0xABC0 + node,
            max_engine_clk_fcompute=1700,
        )
        put(f"{top}/nodes/{node}/mem_banks/0/properties", heap_type=1, size_in_bytes=4 << 30)
        put(f"{top}/nodes/{node}/caches/0/properties", level=1, size=16, cache_line_size=64, type=9)
        put(
            f"{top}/nodes/0/io_links/{node - 1}/properties",
            type=2,
            node_from=0,
            node_to=node,
            weight=20,
            flags=1,
        )
        put(
            f"{top}/nodes/{node}/io_links/0/properties",
            type=2,
            node_from=node,
            node_to=0,
            weight=20,
            flags=1,
        )
        put(f"class/drm/renderD{127 + node}/device/gpu_busy_percent", 10 * node)
    device = "class/drm/renderD128/device"
    put(f"{device}/mem_info_vram_used", 1 << 30)
    for name, value in (
        ("temp1_input", 45000),
        ("power1_input", 90_000_000),
        ("freq1_input", 10**9),
    ):
        put(f"{device}/hwmon/hwmon3/{name}", value)
    put("devices/system/cpu/cpu0/cpufreq/scaling_cur_freq", 2_400_000)
    return root


class Rocm:
    """One runtime, and the fixtures built for it."""

    def __init__(self, build: Builder, runtime: str) -> None:
        self.build = build
        self.libraries = RUNTIMES[runtime]
        self.link = f"-I{ROCM}/include -L{self.libraries} -Wl,-rpath,{self.libraries}"
        self.sysfs = Path("/sys") if IS_REAL else build.folder / "sysfs"
        self.architecture = os.environ.get("GPU_ARCHITECTURE", "gfx906")
        self.environment: dict[str, str] = {}
        if IS_REAL:
            return
        if not self.sysfs.exists():
            write_sysfs(self.sysfs)
        simulator = build(
            "gpu/simulator_driver.c",
            f"-O2 -g -shared -fPIC -I{FIXTURES}/gpu " f"{FIXTURES}/gpu/simulator_device.c",
        )
        self.environment = {"LD_PRELOAD": str(simulator), "SIMULATED_SYSFS": str(self.sysfs)}

    @property
    def options(self) -> list[Word]:
        """For `psamp run`."""
        return [
            "--gpu=on",
            "--no-lines",
            f"--sysfs={self.sysfs}",
            *(f"--env={name}={value}" for name, value in self.environment.items()),
        ]

    def compile_once(self, name: str, *command: Word) -> Path:
        output = self.build.folder / name
        if not output.exists():
            subprocess.run(
                [*map(str, command), "-o", output],
                check=True,
                cwd=self.build.folder,
                env=os.environ | {"PATH": f"{PATH}:{ROCM}/bin:{ROCM}/llvm/bin"},
            )
        return output

    def kernels(self) -> Path:
        return self.compile_once(
            "kernels 100%.hsaco",
            "clang",
            "-O2",
            "-cl-std=CL2.0",
            "-nogpulib",
            "--target=amdgcn-amd-amdhsa",
            f"-mcpu={self.architecture}",
            FIXTURES / "gpu/kernels.cl",
        )

    def launcher(self, *words: Word) -> list[Word]:
        return [
            self.build("gpu/launcher.c", f"-O2 -g {self.link} -lhsa-runtime64"),
            self.kernels(),
            *words,
        ]

    def hip(self, name: str, flags: str = "") -> Path:
        compiled = self.compile_once(
            f"{name}.o",
            "hipcc",
            f"--offload-arch={self.architecture}",
            "-std=c++17",
            "-O2",
            "-g",
            "-fPIC",
            "-c",
            FIXTURES / f"gpu/{name}.hip",
        )
        return self.build(compiled, f"{flags} {self.link} -lamdhip64", "g++")

    def vectors(self) -> Path:
        return self.hip("vectors")
