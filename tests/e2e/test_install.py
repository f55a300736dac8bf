"""Each way to install psamp gives one that works away from the checkout, the shim included."""

import os
import re
import shutil
import subprocess

import pytest

from tests.support.builder import PATH, ROOT
from tests.support.calls import own_counts, totals, trace

pytestmark = [
    pytest.mark.slow,
    pytest.mark.unsanitized,
    pytest.mark.parametrize("rocm", ["system"], indirect=True),
]


def run(*words, cwd):
    environment = {name: value for name, value in os.environ.items() if "MAKE" not in name}
    subprocess.run(list(map(str, words)), cwd=cwd, env=environment | {"PATH": PATH}, check=True)


@pytest.fixture(scope="module")
def clone(shared_folder, need):
    run(need("git"), "clone", "-q", ROOT, "clone", cwd=shared_folder)
    run("make", "-s", "-j2", "deb", "dist", cwd=shared_folder / "clone")
    return shared_folder / "clone"


def assert_traces_and_rewrites(user, build):
    for how in "live", "rewritten":
        recording = trace(user, how, r"\bt_", build("tracing/calls.c"), "plain")
        assert totals(recording) == own_counts(user.last.stdout) != {}


def assert_does_the_main_job(user, build, rocm, psamp):
    user.binary = psamp
    assert (
        user.record("run", "--fail-on", "deadlock", build("bank.c"), status=3).meta["verdict"]
        == "deadlock"
    )
    assert user.record("run", build("split.c"), 0.3).share_once_begun("descend") > 80
    assert user.record("run", *rocm.options, *rocm.launcher("basics")).table("gpu_kernels")
    assert_traces_and_rewrites(user, build)
    assert user.psamp("run", "env").stdout == user.call("env").stdout


def test_install_and_uninstall(user, build, rocm, clone, need):
    prefix = user.folder / "a prefix"
    run("make", "-s", "install", f"PREFIX={prefix}", cwd=clone)
    assert_does_the_main_job(user, build, rocm, prefix / "bin/psamp")
    page = user.call(
        need("man"), "--warnings", "-l", prefix / "share/man/man1/psamp.1", env={"MANWIDTH": "400"}
    )
    assert page.stderr == "" and "--stall-timeout T" in page.stdout
    for section, terms in {
        "VERDICTS": ["deadlock", "unknown", "odd-rank", "proved", "likely", "possible"],
        "PERMISSIONS": ["gdb or strace is attached"],
        "SIGNALS": ["SIGRTMIN", "SIGRTMIN+1"],
    }.items():
        body = re.search(rf"^{section}\n(.*?)^\S", page.stdout, re.M | re.S)[1]
        assert [t for t in terms if not re.search(rf"^ +{re.escape(t)}\s", body, re.M)] == []
    docs = prefix / "share/doc/psamp"
    for path in [docs / "README.md", docs / "CHANGELOG.md", *docs.glob("docs/*.md")]:
        links = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", path.read_text())
        assert [link for link in links if not (path.parent / link).exists()] == [], path

    def bash(*words):
        script = '. "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _psamp; echo "${COMPREPLY[@]}"'
        return user.call(
            "bash",
            "-c",
            script,
            prefix / "share/bash-completion/completions/psamp",
            "psamp",
            *words,
        ).stdout.split()

    def fish(*words):
        path = prefix / "share/fish/vendor_completions.d/psamp.fish"
        return re.findall(
            r"^\S+",
            user.call(
                need("fish"), "-c", f"source '{path}'; complete -C 'psamp {' '.join(words)}'"
            ).stdout,
            re.M,
        )

    for complete in bash, fish:
        assert complete("att") == ["attach"] and complete("run", "--stall") == ["--stall-timeout"]
        assert (
            complete("report", "--view", "b") == ["blocked"] and complete("dump", "--stall") == []
        )
        assert complete("report", "out.z") == ["out.zip"]
    script = (
        'zmodload zsh/zpty; zpty z zsh -fi; zpty -w z "fpath+=(${(q)0}); autoload compinit;'
        ' compinit -u -D"; zpty -w z $\'psamp rep\\t--vi\\tb\\t\'; zpty -r z out "*blocked*"'
    )
    user.call(
        need("zsh"), "-fc", script, prefix / "share/zsh/site-functions", env={"TERM": "xterm"}
    )
    run("make", "-s", "uninstall", f"PREFIX={prefix}", cwd=clone)
    assert [path for path in prefix.rglob("*") if not path.is_dir()] == []


def test_the_deb(user, build, rocm, clone, need):
    [deb] = clone.glob("build/*.deb")
    user.call(need("lintian"), "--fail-on", "error,warning", deb, seconds=120)
    user.call("dpkg-deb", "-x", deb, "tree")
    assert_does_the_main_job(user, build, rocm, user.folder / "tree/usr/bin/psamp")


@pytest.mark.long
def test_the_source_tarball(user, build, rocm, clone):
    [tarball] = clone.glob("build/psamp-*.?.tar.gz")
    user.call("tar", "-xf", tarball, "--one-top-level=source", "--strip-components=1")
    user.call(
        "make",
        "-sj2",
        "-C",
        "source",
        "install",
        f"PREFIX={user.folder}/usr",
        "CFLAGS=-O1",
        seconds=600,
    )
    shutil.rmtree(user.folder / "source")
    assert_does_the_main_job(user, build, rocm, user.folder / "usr/bin/psamp")


def test_the_relocatable_tarball(user, root, build, rocm, clone):
    [tarball] = clone.glob("build/*-linux-x86_64.tar.gz")
    user.call("tar", "-xf", tarball, "--one-top-level=any: where", "--strip-components=1")
    for library in "shim", "opencl":
        needed = user.call("objdump", "-T", f"any: where/lib/psamp/libpsamp-{library}.so").stdout
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", needed))) <= 28

    # In a root that holds nothing else but a static program.
    root.call("tar", "-xf", tarball, "--strip-components=1")
    shutil.copy(build("bank.c", "-O2 -g -static"), root.folder)
    (root.folder / "ci.conf").write_text("fail-on = deadlock # \U0001f512\n", encoding="utf-16")
    script = (
        "mkdir proc && mount -t proc none proc && "
        "exec chroot . bin/psamp run --config ci.conf /bank"
    )
    assert "wants audit_lock" in root.call("unshare", "-m", "sh", "-c", script, status=3).stderr

    (user.folder / "link").symlink_to("any: where/bin/psamp")
    assert_does_the_main_job(user, build, rocm, user.folder / "link")
