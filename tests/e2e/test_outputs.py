"""The zip's layout, and every output against its real reader, whatever bytes the names hold."""

import json
import os
import re
import shutil

from tests.support.builder import FIXTURES, LONG_NAME
from tests.support.recording import Recording

# Format 1. Columns may only be added, at the right.
TABLES = {
    "calls": "process,domain,function,module_name,count,timed,total_ns,self_ns,min_ns,p50_ns,"
    "p99_ns,max_ns,cut,bytes",
    "open_calls": "time_ns,thread,function,module_name,elapsed_ns",
    "gpu_counters": "process,gpu,kernel,start_ns,counter,value",
    "meta": "key,value",
    "hosts": "host,name,kernel,boottime_at_zero_ns",
    "processes": "process,host,pid,parent,rank,command,start_ns,end_ns,exit_status,name,role,"
    "last_look_ns,test,title,forked,world_size,serial",
    "threads": "thread,process,tid,name,start_ns,end_ns,cpu_ns,system_ns,namespace_tid,"
    "runqueue_ns,idle,minor_faults,major_faults,serial",
    "samples": "time_ns,duration_ns,cpu_ns,count,thread,state,syscall,stack,unwind,"
    "idle,fault,rss_bytes",
    "stacks": "stack,parent,frame",
    "frames": "frame,kind,function,file,line,module,address",
    "modules": "module,path,build_id,symbols,interpreter",
    "functions": "function,file,module_name,self_cpu_ns,total_cpu_ns,self_wall_ns,total_wall_ns",
    "objects": "object,process,kind,name,address,call,operation,peer,tag,communicator",
    "waits": "start_ns,end_ns,thread,object,stack,holder_process,holder_thread,holder_stack,"
    "certainty,finding,description,wait_channel,kernel_stack,class,timeout_ns,descriptor,"
    "direction,endpoint,peer_endpoint,role,longest_ns,since_ns",
    "connections": "time_ns,process,endpoint,peer_endpoint,unsent_bytes",
    "findings": "finding,time_ns,kind,cause,certainty,threads,summary,advice",
    "counters": "time_ns,host,scope,id,name,value,unit",
    "gpus": "gpu,host,node,name,architecture,index",
    "gpu_kernels": "process,thread,gpu,queue,kernel,status,submit_ns,start_ns,end_ns,grid_x,"
    "grid_y,grid_z,workgroup_x,workgroup_y,workgroup_z,stack",
    "gpu_copies": "process,thread,direction,source_gpu,destination_gpu,bytes,start_ns,end_ns,"
    "submit_ns,name",
    "ranges": "process,thread,domain,name,start_ns,end_ns,bytes,arguments,result",
    "diagnostics": "code,count,message",
    "tasks": "time_ns,process,name,awaits,stack,finding,kind,state,holder,role,"
    "thread,started,leads",
    "departures": "time_ns,process,kind,id,name,end_ns,failed,description,stack",
    "locals": "time_ns,thread,depth,function,name,value",
    "gpu_summary": "kernel,count,finished,total_ns,mean_ns,min_ns,max_ns",
    "lines": "file,line,function,calls_into,cpu_ns,active_wall_ns",
    "episodes": "start_ns,end_ns,kind,thread,object,stack,holder_thread,holder_stack",
}
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def test_layout(user, build):
    recording = user.record("run", build("split.c"), 0.1)
    pictures = {
        "summary.txt",
        "flamegraph.svg",
        "flamegraph-cpu.svg",
        "report.html",
        "trace.pftrace",
    }
    assert set(recording.files) == {name + ".csv" for name in TABLES} | pictures
    for name, header in TABLES.items():
        assert recording.files[name + ".csv"].startswith(header.encode() + b"\n")
    assert {"format_version": "1", "mode": "run", "rate_hz": "99"}.items() <= recording.meta.items()
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z", recording.meta["start_utc"])
    assert all(int(stack["parent"] or 0) < int(key) for key, stack in recording.stacks.items())
    [module] = [row for row in recording.modules.values() if row["path"].endswith("/split")]
    assert module["build_id"] in user.call("readelf", "-n", module["path"]).stdout
    for frame in recording.frames.values():
        if frame["function"] == "descend":
            where = user.call("addr2line", "-ie", module["path"], frame["address"]).stdout
            assert f"split.c:{frame['line']}" in where.splitlines()[-1]


def test_tables_and_pictures_survive_any_bytes(user, awkward):
    recording = user.record("run", "--fail-on", "deadlock", "--", *awkward, status=3)
    assert not CONTROL.search(user.last.stderr) and not CONTROL.search(recording.summary())
    shutil.unpack_archive(recording.path, user.folder)
    for name, header in TABLES.items():
        rows = recording.table(name)
        assert not any(cell[:1] in tuple("=+-@\t\r") for row in rows for cell in row.values())
        loaded = user.call(
            "sqlite3", "-json", ":memory:", f".import --csv {name}.csv t", "select * from t"
        )
        assert loaded.stderr == ""
        assert json.loads(loaded.stdout or "[]") == rows
    assert "'" + LONG_NAME in [frame["function"] for frame in recording.frames.values()]
    assert "'=1,\"<&>\\x1b\ufffd\n) R" in [thread["name"] for thread in recording.threads.values()]
    for picture in "flamegraph.svg", "flamegraph-cpu.svg":
        assert user.call("xmllint", "--noout", picture).stderr == ""
        count = user.call("xmllint", "--xpath", "count(//*[local-name()='script'])", picture)
        assert count.stdout.strip() == "1"


def test_dumps_survive_any_bytes(user, awkward):
    target = user.start(*awkward, asleep=True)
    assert not CONTROL.search(user.psamp("dump", target.pid).stdout)
    raw = user.psamp("dump", "--json", target.pid).stdout
    assert not CONTROL.search(raw)
    thread = json.loads(raw)["processes"][0]["threads"][1]
    assert (thread["name"], thread["state"]) == ('=1,"<&>\x1b\ufffd\n) R', "sleeping")
    assert thread["wait"]["object"] == "<lock>\x1b\n"
    user.psamp("attach", target.pid)
    assert [name for name in os.listdir(user.folder) if name.endswith(".zip")] == [
        f"psamp-_a__b___c____-{target.pid}.zip"
    ]


def test_other_formats(user, build):
    user.psamp("run", "-o", "x.svg", "--view", "cpu", build("split.c"), 0.1)
    assert os.listdir(user.folder) == ["x.svg"]
    user.call("xmllint", "--noout", "x.svg")
    assert "CPU time" in (user.folder / "x.svg").read_text()
    target = user.start(build("bank.c"), asleep=True)
    folded = user.psamp("attach", "-f", "folded", "-o", "-", target.pid).stdout
    assert re.search(r"^bank;poster;.*;post_entry;.*;\[sleeping in futex\] \d+$", folded, re.M)
    with open(user.folder / "piped.zip", "wb") as file:
        user.psamp("attach", "-o", "-", target.pid, stdout=file)
    assert user.recording("piped.zip").meta["verdict"] == "deadlock"


def test_a_zip_that_is_read_and_written_again_is_the_same(user, awkward):
    first = user.record("run", "--fail-on", "deadlock", "--", *awkward, status=3)
    user.psamp("report", "out.zip", "-o", "again.zip")
    again = user.recording("again.zip")
    for name in TABLES:
        assert again.files[name + ".csv"] == first.files[name + ".csv"], name


def test_a_format_1_zip_opens_whole(user):
    kept = Recording(shutil.copy(FIXTURES / "format-1.zip", user.folder))
    assert "wants audit_lock" in user.psamp("report", "format-1.zip").stdout
    again = user.record("report", "format-1.zip")
    for name in (name[:-4] for name in kept.files if name.endswith(".csv")):
        old, new = kept.table(name), again.table(name)
        assert len(old) == len(new) and all(a.items() <= b.items() for a, b in zip(old, new))


def test_a_cell_stays_within_the_limit_of_pythons_csv_module_when_escaped(user):
    assert user.record("run", "true", "\x01" * 40_000).meta["command"].endswith("\\x01")
