"""Torch's distributed checkpoints on each kind of server."""

import pytest

import fatwood as fw
from support import assert_same, assert_same_state, normal, pt

STATE = {f"w{number}": normal(2, 5000, seed=number) for number in range(8)}


@pytest.fixture
def files(site):
    saved = pt.Distributed()
    for name, array in STATE.items():
        saved.tensor(name, array, ((0, 0), (1, 5000)), ((1, 0), (1, 5000)))
    site.files = {f"run/{name}": data for name, data in {**saved.shards, ".metadata": saved.metadata()}.items()}
    return site.files


def test_a_web_server_gets_under_two_requests_for_each_chunk_and_a_slice_fetches_only_its_own(files, site):
    store = fw.open(f"{site.url}/run/")
    assert list(store) == list(STATE)
    assert len(site.sent) < 2 * 2 * len(STATE)
    site.requests.clear()
    assert_same(store.get_snapshot("w3")[1], STATE["w3"][1])
    assert [path for path, _ in site.requests] == ["/run/__1_0.distcp"]
    assert_same_state(fw.load(store), STATE)


def test_a_bucket_and_the_hub(files, bucket, hub):
    for name, data in files.items():
        bucket.client.put_object(Bucket=bucket.name, Key=name, Body=data)
    assert_same_state(fw.load(bucket / "run"), STATE)
    assert_same_state(fw.load("hf://owner/model/run", storage_options=hub), STATE)
