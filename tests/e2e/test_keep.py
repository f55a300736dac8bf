"""--keep holds on to the end of a recording and to its findings; a signal saves it meanwhile."""

import pytest

from tests.support.service import Service


def phases(recording):
    return [number for number in (1, 2, 3) if recording.total("count", f"phase_{number}")]


def deadlock_places(recording):
    [finding] = recording.table("findings")
    assert (finding["kind"], finding["certainty"]) == ("deadlock", "proved")
    waits = [row for row in recording.table("waits") if row["finding"] == finding["finding"]]
    return {
        (recording.threads[row["thread"]]["name"], "take_both" in recording.functions(row))
        for row in waits
    }


@pytest.mark.slow
@pytest.mark.threads
@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_only_the_end_stays_and_what_led_up_to_a_finding(user, build, ending):
    service = Service(user, build, "--keep", 1)
    service.order("1")
    service.wait_for_turns(1)
    service.order("d")
    service.order("2")
    before = service.wait_for("out-*-finding.zip")
    assert deadlock_places(before) == {("first", True), ("second", True)}
    service.order("3")
    service.wait_for_turns(3)
    kept = ["out.zip.earlier.partial", "out.zip.findings", "out.zip.partial"]
    assert set(service.names()) <= {before.path.name, *kept}
    if ending == "kill":
        user.wait_until_recorded(phases)
        service.kill_psamp()
        user.psamp("recover", "out.zip.partial")
        assert user.recording().summary().startswith("UNKNOWN: the recording was cut short")
    else:
        service.finish()
        assert service.names() == [before.path.name, "out.zip"]
    last = user.recording()
    assert phases(last) == [3] and deadlock_places(last) == deadlock_places(before)
    assert last.table("findings")[0]["time_ns"] == before.table("findings")[0]["time_ns"]
    assert int(last.meta["duration_ns"]) - int(last.meta["from_ns"]) >= 0.99e9
    assert len(last.threads) == 3 and "DEADLOCK" in last.summary()


@pytest.mark.slow
def test_a_long_stall_is_saved_once(user, build):
    service = Service(user, build, "--keep", 3, attach=True)
    service.order("1")
    user.wait_until_recorded(phases)
    service.order("w")
    saved = service.wait_for("out-*-stall.zip")
    assert phases(saved) == [1] and saved.meta["verdict"] != "running"
    service.wait_for_turns(1)
    assert "wrote what led up to a long stall" in service.finish()
    assert service.names("out*") == [saved.path.name, "out.zip"]


@pytest.mark.slow
def test_a_finding_that_lasts_does_not_hide_a_later_stall(user, build):
    service = Service(user, build, "--keep", 3)
    service.order("d")
    service.order("1")
    service.wait_for("out-*-finding.zip")
    service.wait_for_turns(1)
    service.order("w")
    assert phases(service.wait_for("out-*-stall.zip")) == [1]


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--rotate", 1]])
def test_what_follows_the_duration_does_not_push_out_the_samples(user, options):
    user.psamp("run", "-o", "out.zip", "--keep", 1, "-d", 1.5, *options, "sleep", 4.2)
    whole = user.record("merge", *user.folder.glob("out-*.zip" if options else "out.zip"))
    assert whole.total("duration_ns") > 0.9e9


@pytest.mark.threads
@pytest.mark.parametrize("attach", [False, True])
def test_a_signal_saves_a_zip_and_the_recording_goes_on(user, build, attach):
    service = Service(user, build, *["-d", "forever"] * attach, attach=attach)
    saved = []
    for number in 1, 2:
        service.order(str(number))
        user.wait_until_recorded(lambda so_far: number in phases(so_far))
        saved.append(service.save())
    service.order("3")
    user.wait_until_recorded(lambda so_far: 3 in phases(so_far))
    assert "verdict,running" not in user.recording("so-far.zip").files["meta.csv"].decode()
    said = service.finish()
    assert all(f"wrote {each.path.name}; the recording goes on" in said for each in saved)
    whole = user.recording()
    assert [phases(each) for each in (*saved, whole)] == [[1], [1, 2], [1, 2, 3]]
    assert [each.meta["verdict"] for each in (*saved, whole)] == ["running", "running", "exited"]
    assert whole.total("count", "phase_1") == saved[1].total("count", "phase_1")
    assert not saved[0].diagnostics()["partial-recording"]
