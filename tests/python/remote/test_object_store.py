"""s3://, against moto's server."""

import contextlib
import os
import threading
import time

import pytest

import fatwood as fw
from fatwood._remote.objects import Objects
from support import assert_same, assert_same_state, normal, run_python, servers

SMALL = {"a": normal(100), "b": normal(100, seed=1)}
LARGE = {"large": normal(5000, 1000), **SMALL}


def test_a_save_is_a_multipart_upload_of_the_same_file(bucket, path):
    calls = []
    fw.save(LARGE, bucket / "run 1/model", progress=lambda done, total: calls.append((done, total)))
    fw.save(LARGE, path)
    assert bucket.objects()["run 1/model.bpk"].endswith('-3"')
    assert bucket.client.get_object(Bucket=bucket.name, Key="run 1/model.bpk")["Body"].read() == path.read_bytes()
    assert calls[-1] == (path.stat().st_size,) * 2
    assert_same_state(fw.load(bucket / "run 1"), LARGE)
    assert_same(fw.open(bucket / "run 1/model.bpk")["large"][1000:1100, ::7], LARGE["large"][1000:1100, ::7])


def test_an_endpoint_with_plain_http_names_the_option_that_allows_it(bucket, monkeypatch):
    monkeypatch.delenv("AWS_ALLOW_HTTP")
    for call in (lambda url: fw.save(SMALL, url), fw.load):
        with pytest.raises(ValueError, match="allow_http"):
            call(bucket / "model.bpk")


def test_progress_may_use_the_store_in_the_middle_of_an_upload(bucket):
    fw.save(SMALL, bucket / "other.bpk")
    calls = set()

    def look_elsewhere(done, total):
        assert_same_state(fw.load(bucket / "other.bpk"), SMALL)
        calls.add((threading.get_ident(), len(bucket.unfinished())))
        time.sleep(0.03)  # So that the next report is due.

    fw.save(LARGE, bucket / "model.bpk", progress=look_elsewhere)
    assert calls == {(threading.get_ident(), 0), (threading.get_ident(), 1)}
    assert_same_state(fw.load(bucket / "model.bpk"), LARGE)


def test_an_upload_that_the_server_refuses_is_an_error(bucket):
    def remove_the_bucket(done, total):
        with contextlib.suppress(bucket.client.exceptions.NoSuchBucket):
            if bucket.unfinished():
                bucket.client.delete_bucket(Bucket=bucket.name)
        time.sleep(0.03)

    with pytest.raises(OSError, match=r"model\.bpk"):
        fw.save(
            LARGE,
            bucket / "model.bpk",
            progress=remove_the_bucket,
            storage_options={"retry_config": {"max_retries": 0}},
        )


def test_an_upload_finishes_where_no_thread_can_start(bucket, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    fw.save(LARGE, bucket / "model.bpk")
    assert_same_state(fw.load(bucket / "model.bpk"), LARGE)


def test_uploads_finish_while_the_interpreter_exits(bucket):
    code = """
        import atexit, sys, fatwood as fw
        state = {"x": fw.ones(3 << 20)}
        fw.save_async(state, sys.argv[1] + "late.bpk")
        atexit.register(fw.save, state, sys.argv[1] + "last.bpk")
    """
    run_python(code, bucket / "")
    assert {key: tag[-3:] for key, tag in bucket.objects().items()} == {"late.bpk": '-2"', "last.bpk": '-2"'}


@pytest.mark.parametrize("state", [SMALL, LARGE], ids=["one part", "several"])
def test_nothing_is_replaced_without_overwrite_even_by_a_race(state, bucket):
    def get_there_first(done, total):
        if not bucket.objects():
            fw.save({}, bucket / "model.bpk")

    for progress in (get_there_first, None):
        with pytest.raises(FileExistsError, match="overwrite"):
            fw.save(state, bucket / "model.bpk", progress=progress)
    assert (fw.load(bucket / "model.bpk"), bucket.unfinished()) == ({}, [])


@pytest.mark.parametrize("max_shard_size", [None, 500])
def test_an_interrupted_upload_leaves_the_old_checkpoint_and_no_parts(max_shard_size, bucket, monkeypatch):
    def interrupt(count):
        raise KeyboardInterrupt

    fw.save(SMALL, bucket / "model.bpk", max_shard_size=max_shard_size)
    before, put = bucket.objects(), Objects.put
    monkeypatch.setattr(
        Objects, "put", lambda self, key, path, overwrite, sent: put(self, key, path, overwrite, interrupt)
    )
    with pytest.raises(KeyboardInterrupt):
        fw.save({**SMALL, **LARGE}, bucket / "model.bpk", overwrite=True, max_shard_size=max_shard_size)
    assert (bucket.objects(), bucket.unfinished()) == (before, [])


def test_a_file_and_shards_replace_each_other_without_leftovers(bucket):
    url, new = bucket / "model.safetensors", {name: array + 1 for name, array in SMALL.items()}
    fw.save(new, url)
    for state, size, count in [(SMALL, 400, 3), (new, 800, 2), (SMALL, None, 1)]:
        old = fw.open(url)
        fw.save_async(state, url, max_shard_size=size, overwrite=True).result()
        assert_same_state(fw.load(bucket / ""), state)
        assert len(bucket.objects()) == count
        assert list(old) == list(state)


def test_a_replaced_object_is_noticed(bucket):
    fw.save(LARGE, bucket / "model.bpk")
    store = fw.open(bucket / "model.bpk", verify=False)
    fw.save({**LARGE, "b": SMALL["a"] + 1}, bucket / "model.bpk", overwrite=True)
    with pytest.raises(fw.FormatError, match="changed"):
        store["b"].to_tensor()


def test_storage_options_reach_the_client(bucket, monkeypatch):
    fw.save(SMALL, bucket / "model.bpk")
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    with servers.site() as elsewhere:
        monkeypatch.setenv("AWS_ENDPOINT_URL", elsewhere.url)
        assert_same_state(fw.load(bucket / "model.bpk", storage_options={"endpoint": endpoint}), SMALL)
        with pytest.raises(FileNotFoundError):
            fw.load(bucket / "model.bpk")


def test_a_file_and_shards_that_are_saved_at_once_do_not_remove_each_other(bucket, monkeypatch):
    url, put = bucket / "model.bpk", Objects.put

    def put_and_be_overtaken(self, *arguments):
        monkeypatch.undo()
        put(self, *arguments)
        fw.save(SMALL, url, max_shard_size=400, overwrite=True)

    fw.save({}, url, max_shard_size=400)
    monkeypatch.setattr(Objects, "put", put_and_be_overtaken)
    fw.save({}, url, overwrite=True)
    assert_same_state(fw.load(url), SMALL)


def test_shards_stay_while_a_copied_index_lists_them(bucket):
    fw.save(SMALL, bucket / "model.bpk", max_shard_size=400)
    index = {"Bucket": bucket.name, "Key": "model.bpk.index.json"}
    bucket.client.copy_object(Bucket=bucket.name, Key="best.bpk.index.json", CopySource=index)
    fw.save({"c": SMALL["a"]}, bucket / "model.bpk", max_shard_size=400, overwrite=True)
    assert_same_state(fw.load(bucket / "best.bpk"), SMALL)
    assert list(fw.load(bucket / "model.bpk")) == ["c"]


def test_a_key_without_an_extension_finds_either_format_and_never_guesses(bucket):
    fw.save(SMALL, bucket / "model", format="safetensors")
    assert_same_state(fw.load(bucket / "model"), SMALL)
    fw.save(SMALL, bucket / "model")
    with pytest.raises(ValueError, match="name one of them in full"):
        fw.load(bucket / "model")
