import fcntl
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.builder import LONG_NAME, PSAMP, Builder
from tests.support.gpu import IS_REAL, RUNTIMES, Rocm
from tests.support.machine import Machine
from tests.support.mpi import LIBRARIES, Mpi
from tests.support.need import need_programs
from tests.support.runtimes import GOS, JDKS, go_path, jdk_path
from tests.support.tools import CHROMIUM_FLAGS, python_path

IS_ROOT = os.geteuid() == 0
# psamp weighs every process of its user: one that it cannot read, or that has a descriptor in
# flight, may hold the other end of any pipe. So each worker is another user, from a range of ids
# that neither Debian nor systemd hands out.
WORKER_UID = 60600 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))

# A shell ignores these in a background job, and what the tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)


# `make test` must stay under five minutes. So of a test that is run in several variants, it runs
# those named here, and leaves the others to the long tests.
QUICK_VARIANTS = {
    "anyone": ["container"],
    "rocm": ["system"],
    "mpi": ["openmpi4", "mpich4"],
    "go": ["debian"],
    "jdk": ["debian"],
    "python": ["3.7", "3.8", "debian", "3.14t"],
}
# The same for a test that is marked `both_runtimes`.
WIDE_VARIANTS = {"go": GOS[:2], "jdk": JDKS[:2]}


def pytest_addoption(parser):
    parser.addoption("--one-variant", action="store_true", help="run each test only once")


@pytest.hookimpl(hookwrapper=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        is_wide = item.get_closest_marker("both_runtimes")
        if any(
            parameters.get(name, quick[0]) not in quick
            for name, quick in (WIDE_VARIANTS if is_wide else QUICK_VARIANTS).items()
        ):
            item.add_marker(pytest.mark.long)
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.browser)
    yield  # -m and -k choose here
    if config.getoption("one_variant"):
        items[:] = {(item.path, item.originalname): item for item in items}.values()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped and os.environ.get("PSAMP_TEST_NO_SKIP"):
        report.outcome = "failed"
        report.longrepr = f"no test may be skipped here: {report.longrepr}"


@pytest.fixture(autouse=True)
def turn(request, tmp_path_factory):
    """Keeps the other workers off the cores during a test that is marked `alone`."""
    folder = tmp_path_factory.getbasetemp().parent
    is_alone = request.node.get_closest_marker("alone")
    with open(folder / "queue", "w") as queue, open(folder / "cores", "w+") as cores:
        fcntl.flock(queue, fcntl.LOCK_EX)  # or such a test might wait for good
        fcntl.flock(cores, fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH)
        fcntl.flock(queue, fcntl.LOCK_UN)
        yield
        fcntl.flock(cores, fcntl.LOCK_UN)


@pytest.fixture(scope="session")
def shared_folder():
    """Unlike the checkout and pytest's own folders, every user may enter this one."""
    old_mask = os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="sampler-test-") as name:
        os.chmod(name, 0o755)
        yield Path(name)
    os.umask(old_mask)


@pytest.fixture(scope="session")
def build(shared_folder):
    return Builder(shared_folder)


@pytest.fixture(scope="session")
def binary(shared_folder):
    for shim in PSAMP.parent.glob("libpsamp-*.so"):
        shutil.copy(shim, shared_folder)
    return Path(shutil.copy(PSAMP, shared_folder))


@pytest.fixture(scope="session")
def is_sanitized(binary):
    return b"__asan_init" in binary.read_bytes()


@pytest.fixture
def machines(binary, shared_folder, build):
    """Makes a Machine: "root", an ordinary "user", or a "container" user without perf_event."""
    made = []

    def make(kind):
        if kind == "root" and not IS_ROOT:
            pytest.skip("needs root")
        folder = Path(tempfile.mkdtemp(dir=shared_folder))
        folder.chmod(0o755)
        wrapper = [build("deny.c"), "perf_event_open", "--"] if kind == "container" else []
        uid = WORKER_UID if IS_ROOT and kind != "root" and not IS_REAL else None
        made.append(Machine(binary, folder, uid, wrapper))
        made[-1].use_for_temporary_files(Path(tempfile.mkdtemp(dir=shared_folder)))
        return made[-1]

    yield make
    for machine in made:
        machine.end_all()
    for machine in made:
        machine.remove_files()


@pytest.fixture
def user(machines):
    """The default is the least that psamp must work with: no root and no perf_event."""
    return machines("container")


@pytest.fixture
def root(machines):
    return machines("root")


@pytest.fixture(params=["root", "user", "container"] if IS_ROOT else ["user", "container"])
def anyone(request, machines):
    return machines(request.param)


@pytest.fixture
def perf_user(machines):
    machine = machines("user")
    if "limited  perf_event" in machine.psamp("doctor").stdout:
        pytest.skip("perf_event is not allowed here")
    return machine


@pytest.fixture(scope="session")
def offline(build):
    """Goes before a command that would listen on every interface, as MPI and gloo do."""
    return build("offline.c")


@pytest.fixture(params=LIBRARIES)
def mpi(request, build, user, need):
    library = Mpi(request.param, build, user)
    need(library.launcher)
    return library


@pytest.fixture
def script(user, build):
    def find(name, module, python="/usr/bin/python3"):
        """The words that run a fixture in that Python, if it has the module."""
        code = f"import importlib.util; exit(not importlib.util.find_spec('{module}'))"
        if not os.path.exists(python) or user.call(python, "-c", code, status=None).returncode:
            pytest.skip(f"{module} is not installed")
        return [python, build.copy(name)]

    return find


@pytest.fixture(scope="session")
def need():
    return need_programs


@pytest.fixture(scope="session")
def builds(build):
    def check(*arguments):
        """Builds a fixture that needs an optional library, or skips the test."""
        try:
            return build(*arguments)
        except (subprocess.CalledProcessError, FileNotFoundError):
            pytest.skip(f"cannot build {arguments} here")

    return check


@pytest.fixture
def on_slow_disk(root, builds):
    """Mounts a FUSE file system in a namespace of its own. Gives the words that start a client."""
    program = builds("slow_disk.c", "-O2 -g -lfuse3")
    if not os.path.exists("/dev/fuse"):
        pytest.skip("there is no /dev/fuse")
    (root.folder / "disk").mkdir()
    server = root.start("unshare", "-m", program, "disk")
    return lambda scenario, name: [
        "nsenter",
        "-m",
        "-t",
        server.pid,
        program,
        scenario,
        root.folder / "disk" / name,
    ]


@pytest.fixture(scope="session")
def look_often(shared_folder):
    """`attach` looks four times a second, so a driver calls the same code without the pauses."""
    driver = shutil.copy(PSAMP.parent / "tests/drivers/look_often", shared_folder)

    def check(machine, pid, looks):
        output = machine.call(*machine.wrapper, driver, pid, looks, seconds=300).stdout
        return re.fullmatch(r"(\d+) looks, (\d+) with a finding\n(.*)", output, re.S).groups()

    return check


@pytest.fixture
def python(request, need):
    return need(python_path(request.param))


@pytest.fixture(params=GOS)
def go(request, need):
    return need(go_path(request.param))


@pytest.fixture(params=JDKS)
def jdk(request, need):
    return need(jdk_path(request.param), "javac")


@pytest.fixture(scope="session")
def shim(binary):
    if not (path := binary.parent / "libpsamp-shim.so").exists():
        pytest.skip("the shim was not built")
    return path


@pytest.fixture(params=RUNTIMES)
def rocm(request, build, need, shim):
    need("clang", "ld.lld")
    if not (RUNTIMES[request.param] / "libhsa-runtime64.so").exists():
        pytest.skip(f"the {request.param} ROCm runtime is not installed")
    return Rocm(build, request.param)


@pytest.fixture
def own_runtime(user, build, rocm, need):
    """The launcher as a library, with a copy of the runtime under another name, as wheels have."""
    copy = shutil.copy(rocm.libraries / "libhsa-runtime64.so", user.folder / "own-runtime.so")
    # patchelf 0.14 mixes the two up if it is given both at once.
    for change in ("--set-soname", "own-runtime.so"), ("--set-rpath", rocm.libraries):
        user.call(need("patchelf"), *change, "--output", "patched", copy)
        os.replace(user.folder / "patched", copy)
    return build("gpu/launcher.c", f"-shared -fPIC {copy} {rocm.link} -Wl,-rpath,{user.folder}")


@pytest.fixture
def awkward(user, build):
    program = os.fsencode(user.folder) + b'/@a,"b" <c>&\x1b\xff'
    subprocess.run(
        [
            b"objcopy",
            b"--redefine-sym",
            b"first=" + LONG_NAME.encode(),
            b"--redefine-sym",
            b"second=+\x1b]0;x\x07\xff\xef\xbf\xbf\xc2\x9b",
            b"--redefine-sym",
            b"variable=<lock>\x1b\n",
            build("awkward_names.c"),
            program,
        ],
        check=True,
    )
    return [program, b"=1+1", b'a "b",\nc\r\x1b\xff\'']


@pytest.fixture
def browser(user, need):
    """Opens a file of the user's folder in headless Chromium."""
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = need("chromium")
    flags = [*CHROMIUM_FLAGS, "--window-size=1300,1100", f"--user-data-dir={user.folder}/browser"]
    for flag in flags + ["--no-sandbox"] * IS_ROOT:
        options.add_argument(flag)
    service = webdriver.chrome.service.Service(need("chromedriver"))
    page = webdriver.Chrome(options=options, service=service)

    def open_it(name, scripts=True):
        page.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": not scripts})
        page.get(f"file://{user.folder / name}")
        return page

    yield open_it
    page.quit()
