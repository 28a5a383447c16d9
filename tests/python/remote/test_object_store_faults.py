"""s3://, behind a gateway that fails as S3's documentation says that it may."""

import collections
import os
import signal
import sys
import threading
import time
from datetime import timedelta

import pytest

import fatwood as fw
from fatwood._remote import client as clients
from fatwood._remote import objects
from support import assert_same_state, linux_only, normal, servers

OLD = {"a": normal(100, seed=2), "b": normal(100, seed=3)}
SMALL = {"a": normal(100), "b": normal(100, seed=1)}
LARGE = {"large": normal(2200, 1000), **SMALL}
SHAPES = {"one part": (SMALL, None), "several parts": (LARGE, None), "shards": (SMALL, 400)}
each_shape = pytest.mark.parametrize(("state", "size"), SHAPES.values(), ids=SHAPES)


@pytest.fixture
def gateway(client, monkeypatch):
    brief = {"init_backoff": timedelta(milliseconds=1), "max_backoff": timedelta(milliseconds=1)}
    for retries in (clients.RETRIES, objects.UPLOAD_RETRIES):
        monkeypatch.setitem(retries, "backoff", brief)
    with servers.gateway(os.environ["AWS_ENDPOINT_URL"]) as gateway:
        monkeypatch.setenv("AWS_ENDPOINT_URL", gateway.url)
        yield gateway


def is_commit(request):
    return request.action in ("put", "complete") and "-of-" not in request.key


def without_listing(request):
    if request.action == "list":
        return request.error(403, "AccessDenied")
    response = request.forward()
    return request.error(403, "AccessDenied") if response[0] == 404 else response


def write_only(request):
    return request.error(403, "AccessDenied") if request.action in ("list", "get", "head") else request.forward()


def refusing(is_refused, status, code):
    return lambda request: request.error(status, code) if is_refused(request) else request.forward()


def test_an_upload_may_take_longer_than_the_read_timeout(bucket, gateway):
    def slowly(request):
        request.read(pieces=10, pause=0.4)
        return request.forward()

    gateway.handle, state = slowly, {"x": normal(1 << 20)}
    fw.save(state, bucket / "model.bpk", storage_options={"read_timeout": "3s", "retry_config": {"max_retries": 0}})
    assert_same_state(fw.load(bucket / "model.bpk"), state)


def test_an_upload_that_is_never_answered_ends_in_doubt_and_keeps_its_shards(bucket, gateway):
    late = threading.Event()

    def stall(request):
        if not is_commit(request):
            return request.forward()
        request.read()
        gateway.closing.wait(60)
        request.forward()
        return late.set()

    gateway.handle = stall
    with pytest.raises(ConnectionError, match=r"unknown whether s3://\w+/model\.bpk was saved"):
        fw.save(SMALL, bucket / "model.bpk", max_shard_size=400, storage_options={"read_timeout": "500ms"})
    gateway.closing.set()
    assert late.wait(60)
    assert_same_state(fw.load(bucket / "model.bpk"), SMALL)


@pytest.mark.parametrize(("text", "expected"), [("30s", 30), ("2h 37min", 9420), ("32ms", 0.032), ("1m 5 seconds", 65)])
def test_durations_are_read_as_obstore_spells_them(text, expected):
    assert clients.seconds(text) == pytest.approx(expected)


@each_shape
def test_every_request_outlasts_a_burst_of_503s(state, size, bucket, gateway):
    fw.save(OLD, bucket / "run/model.bpk", max_shard_size=400)
    counts = collections.Counter()

    def is_in_burst(request):
        counts[request.action] += 1
        return counts[request.action] <= 15

    gateway.handle = refusing(is_in_burst, 503, "SlowDown")
    fw.save(state, bucket / "run/model.bpk", max_shard_size=size, overwrite=True)
    assert len(bucket.objects()) == (3 if size else 1)
    counts.clear()
    assert_same_state(fw.load(bucket / "run/"), state)


def test_retries_end_and_the_callers_own_limit_holds(bucket, gateway):
    requests = []
    gateway.handle = lambda request: requests.append(request) or request.error(503, "SlowDown")
    with pytest.raises(ConnectionError, match="503"):
        fw.load(bucket / "model.bpk")
    requests.clear()
    with pytest.raises(OSError, match="503"):
        fw.load(bucket / "model.bpk", storage_options={"retry_config": {"max_retries": 0}})
    assert len(requests) == 1


@pytest.mark.parametrize("failure", ["500", "hang up"])
@pytest.mark.parametrize(("state", "size"), [*SHAPES.values(), (LARGE, 400)], ids=[*SHAPES, "large shards"])
def test_a_failure_after_the_object_was_stored_is_a_success(state, size, failure, bucket, gateway):
    stored = set()

    def fail_once(request):
        if request.action in ("complete", "abort") and request.key in stored:
            return request.error(404, "NoSuchUpload")
        response = request.forward()
        if request.action not in ("put", "complete") or request.key in stored:
            return response
        stored.add(request.key)
        return request.error(500, "InternalError") if failure == "500" else None

    gateway.handle = fail_once
    fw.save(state, bucket / "model.bpk", max_shard_size=size)
    assert stored == set(bucket.objects())
    assert_same_state(fw.load(bucket / "model.bpk"), state)


@pytest.mark.parametrize("size", [None, 400])
def test_another_writers_object_is_not_taken_for_ours(size, bucket, gateway):
    direct = {"endpoint": f"http://{gateway.upstream}"}

    def be_overtaken(request):
        if not is_commit(request):
            return request.forward()
        gateway.handle = type(request).forward
        fw.save(OLD, bucket / "model.bpk", max_shard_size=size, storage_options=direct)
        return request.error(500, "InternalError")

    gateway.handle = be_overtaken
    with pytest.raises(FileExistsError):
        fw.save(SMALL, bucket / "model.bpk", max_shard_size=size)
    assert_same_state(fw.load(bucket / "model.bpk"), OLD)
    assert len(bucket.objects()) == (3 if size else 1)


@each_shape
@pytest.mark.parametrize(("status", "code"), [(403, "AccessDenied"), (500, "InternalError")])
def test_a_commit_that_fails_changes_nothing(state, size, status, code, bucket, gateway):
    fw.save(OLD, bucket / "model.bpk", max_shard_size=size)
    before, gateway.handle = bucket.objects(), refusing(is_commit, status, code)
    with pytest.raises(OSError, match=code) as caught:
        fw.save(state, bucket / "model.bpk", max_shard_size=size, overwrite=True)
    assert (bucket.objects(), bucket.unfinished(), "unknown" in str(caught.value)) == (before, [], False)


@pytest.mark.parametrize("failure", ["part refused", "part dropped", "error inside a 200"])
def test_a_multipart_upload_that_fails_late_is_known_to_have_changed_nothing(failure, bucket, gateway):
    def fail(request):
        if failure == "error inside a 200":
            return request.error(200, "InternalError") if request.action == "complete" else request.forward()
        if "partNumber=2" not in request.path:
            return request.forward()
        refusal = request.error(403, "AccessDenied")
        return refusal if failure == "part refused" else None

    fw.save(OLD, bucket / "model.bpk")
    before, gateway.handle = bucket.objects(), fail
    with pytest.raises(OSError, match=r"model\.bpk") as caught:
        fw.save(LARGE, bucket / "model.bpk", overwrite=True)
    assert (bucket.objects(), bucket.unfinished(), "unknown" in str(caught.value)) == (before, [], False)


@each_shape
def test_an_outcome_that_cannot_be_checked_is_called_unknown(state, size, bucket, gateway):
    def go_down(request):
        response = request.forward()
        if not is_commit(request):
            return response
        gateway.handle = refusing(lambda request: request.action != "delete", 500, "InternalError")
        return request.error(500, "InternalError")

    gateway.handle = go_down
    with pytest.raises(ConnectionError, match="unknown whether"):
        fw.save(state, bucket / "model.bpk", max_shard_size=size)
    assert_same_state(fw.load(bucket / "model.bpk", storage_options={"endpoint": f"http://{gateway.upstream}"}), state)


@each_shape
def test_the_last_progress_report_comes_before_the_commit(state, size, bucket):
    def fail_at_the_end(done, total):
        if done == total:
            raise KeyError

    fw.save(OLD, bucket / "model.bpk", max_shard_size=size)
    before = bucket.objects()
    with pytest.raises(KeyError):
        fw.save(state, bucket / "model.bpk", max_shard_size=size, overwrite=True, progress=fail_at_the_end)
    assert (bucket.objects(), bucket.unfinished()) == (before, [])


def interrupting(is_the_moment, gateway):
    def handle(request):
        if is_the_moment(request):
            gateway.handle = type(request).forward
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.05)
        return request.forward()

    return handle


@linux_only
@each_shape
@pytest.mark.parametrize("old_size", [None, 400])
def test_ctrl_c_at_any_request_either_stops_the_save_or_comes_too_late(state, size, old_size, bucket, gateway):
    url, outcomes = bucket / "model.bpk", []
    for moment in range(100):
        if not outcomes or outcomes[-1]:
            fw.save(OLD, url, max_shard_size=old_size, overwrite=True)
        turns = iter(range(100))
        gateway.handle = handle = interrupting(lambda request: next(turns) == moment, gateway)  # noqa: B023
        try:
            fw.save(state, url, max_shard_size=size, overwrite=True)
            outcomes.append(True)
        except KeyboardInterrupt:
            outcomes.append(False)
        if gateway.handle is handle:
            break
        assert_same_state(fw.load(url), state if outcomes[-1] else OLD)
    assert set(outcomes[:-1]) == {False, True}


@linux_only
def test_a_request_to_exit_during_the_commit_is_kept_and_says_that_it_was_saved(bucket, gateway):
    gateway.handle = interrupting(is_commit, gateway)
    before = signal.signal(signal.SIGINT, lambda *_: sys.exit(3))
    try:
        with pytest.raises(SystemExit, match=r"model\.bpk was saved"):
            fw.save(SMALL, bucket / "model.bpk", max_shard_size=400)
    finally:
        signal.signal(signal.SIGINT, before)
    assert_same_state(fw.load(bucket / "model.bpk"), SMALL)


@pytest.mark.parametrize("size", [None, 400])
@pytest.mark.parametrize("action", ["delete", "list"])
def test_a_failed_clean_up_is_logged_and_not_raised(size, action, bucket, gateway, caplog):
    fw.save(OLD, bucket / "model.bpk", max_shard_size=400)
    shards = {key for key in bucket.objects() if "-of-" in key}
    gateway.handle = refusing(lambda request: request.action == action, 500, "InternalError")
    fw.save(SMALL, bucket / "model.bpk", max_shard_size=size, overwrite=True)
    assert_same_state(fw.load(bucket / "model.bpk"), SMALL)
    assert shards < set(bucket.objects())
    assert "was saved, but the clean-up" in caplog.text


def test_shards_stay_if_an_index_that_may_name_them_cannot_be_read(bucket, gateway):
    fw.save(OLD, bucket / "model.bpk", max_shard_size=400)
    index = {"Bucket": bucket.name, "Key": "model.bpk.index.json"}
    bucket.client.copy_object(Bucket=bucket.name, Key="best.bpk.index.json", CopySource=index)
    gateway.handle = refusing(lambda request: request.key.startswith("best"), 500, "InternalError")
    fw.save(SMALL, bucket / "model.bpk", max_shard_size=400, overwrite=True)
    gateway.handle = without_listing
    assert_same_state(fw.load(bucket / "best.bpk"), OLD)


def test_shards_that_cannot_replace_a_file_are_an_error_and_leave_it(bucket, gateway):
    fw.save(OLD, bucket / "model.bpk")
    before = bucket.objects()

    def is_its_removal(request):
        return request.action == "delete" and (request.key == "model.bpk" or b">model.bpk<" in request.read())

    gateway.handle = refusing(is_its_removal, 403, "AccessDenied")
    with pytest.raises(PermissionError):
        fw.save(SMALL, bucket / "model.bpk", max_shard_size=400, overwrite=True)
    assert bucket.objects() == before


@each_shape
@pytest.mark.parametrize("extension", ["bpk", "safetensors"])
def test_a_role_that_may_not_list_saves_and_loads(state, size, extension, bucket, gateway):
    gateway.handle, url = without_listing, bucket / f"run.1/model.{extension}"
    fw.save(state, url, max_shard_size=size)
    for name in (f"run.1/model.{extension}", "run.1/model", "run.1/", "run.1"):
        assert_same_state(fw.load(bucket / name), state)
    with pytest.raises(FileExistsError):
        fw.save(state, url, max_shard_size=size)
    for new, new_size in [(OLD, 400), (SMALL, None), (OLD, 400)]:
        fw.save(new, url, max_shard_size=new_size, overwrite=True)
        assert_same_state(fw.load(url), new)


@pytest.mark.parametrize("name", ["other.bpk", "other", "other/"])
def test_what_a_role_that_may_not_list_cannot_find_is_forbidden(name, bucket, gateway):
    gateway.handle = without_listing
    with pytest.raises(PermissionError, match="other"):
        fw.load(bucket / name)


@each_shape
def test_a_role_that_may_not_read_replaces_nothing_without_overwrite(state, size, bucket, gateway):
    gateway.handle = write_only
    fw.save(OLD, bucket / "model.bpk", max_shard_size=size)
    before = bucket.objects()
    with pytest.raises(FileExistsError):
        fw.save(state, bucket / "model.bpk", max_shard_size=size)
    assert bucket.objects() == before


def test_a_role_that_may_not_read_replaces_a_file_with_shards(bucket, gateway):
    gateway.handle = write_only
    fw.save(OLD, bucket / "model.bpk")
    fw.save(SMALL, bucket / "model.bpk", max_shard_size=400, overwrite=True)
    gateway.handle = without_listing
    assert_same_state(fw.load(bucket / "model.bpk"), SMALL)


def test_an_upload_too_large_to_be_conditional_needs_to_know_that_the_key_is_free(bucket, gateway, monkeypatch):
    monkeypatch.setattr(objects, "MAX_REQUEST", objects.PART)
    gateway.handle = without_listing
    with pytest.raises(PermissionError, match="overwrite=True"):
        fw.save(LARGE, bucket / "model.bpk")
    assert bucket.objects() == {}
