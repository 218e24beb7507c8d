"""Random operations on a store and on a dictionary must agree."""

import itertools
import tempfile

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from mslaunch import storage
from mslaunch.storage import CopyFailed
from mslaunch.storage.files import operations
from mslaunch.storage.files.span_reader import locate_file, read
from support.obs import Stored
from support.trees import read_tree, write_tree

# Names that are the start of one another, and that sort on both sides of "/".
folders = st.sampled_from(["a", "a-", "a0", "数 *"])
keys = st.builds(
    lambda parents, name: "/".join([*parents, name]), st.lists(folders, max_size=2), st.sampled_from(["a.x", "a0.x"])
)
contents = st.sampled_from([b"", b"1", b"2", b"long"])


def files_in(tree):
    return {key: data for key, data in tree.items() if data is not None}


def test_a_store_behaves_as_a_dictionary_does(root):
    runs = itertools.count()

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.url, self.model = f"{root}/{next(runs)}", {}
            operations.make_folder(self.url)

        def inside(self, folder):
            return {key[len(folder) + 1 :]: data for key, data in self.model.items() if key.startswith(f"{folder}/")}

        @rule(key=keys, data=contents, fails=st.booleans())
        def write(self, key, data, fails):
            file = storage.open(f"{self.url}/{key}", "wb")
            file.write(data)
            if fails:
                file.abort()
            else:
                file.close()
                self.model[key] = data

        @rule(key=keys)
        def read_through_the_cache(self, key):
            assert storage.exists(f"{self.url}/{key}") == (key in self.model)
            if key in self.model:
                assert read([locate_file(f"{self.url}/{key}")]) == [self.model[key]]

        @rule(name=folders | keys)
        def remove(self, name):
            doomed = [key for key in self.model if key == name or key.startswith(f"{name}/")]
            if doomed:
                storage.remove(f"{self.url}/{name}", recursive=True)
                self.model = {key: data for key, data in self.model.items() if key not in doomed}

        @rule(folder=folders, tree=st.dictionaries(keys, contents, min_size=1, max_size=4), delete=st.booleans())
        def upload(self, folder, tree, delete):
            with tempfile.TemporaryDirectory() as source:
                report = storage.copy(write_tree(source, tree), f"{self.url}/{folder}", delete=delete)
            assert {file.key for file in report.copied} == {
                key for key, _ in tree.items() - self.inside(folder).items()
            }
            for key in self.inside(folder) if delete else ():
                del self.model[f"{folder}/{key}"]
            self.model.update({f"{folder}/{key}": data for key, data in tree.items()})

        @rule(source=folders, other=folders)
        def copy_within(self, source, other):
            if tree := self.inside(source):
                storage.copy(f"{self.url}/{source}", f"{self.url}/{other}")
                self.model.update({f"{other}/{key}": data for key, data in tree.items()})

        @precondition(lambda self: self.model)
        @rule()
        def download(self):
            with tempfile.TemporaryDirectory() as target:
                storage.copy(self.url, target)
                assert files_in(read_tree(target)) == self.model

        @invariant()
        def listing_agrees(self):
            listed = storage.ls(self.url, recursive=True) if storage.exists(self.url) else []
            expected = sorted((key, len(data)) for key, data in self.model.items())
            assert [entry[:2] for entry in listed if not entry.key.endswith("/")] == expected

    run_state_machine_as_test(Machine, settings=settings(max_examples=6, stateful_step_count=15))


@pytest.mark.parametrize("key", ["../../out", "a/../../../out", "/out", "a//b", "./a", "../", "a/.."])
def test_a_hostile_key_is_reported_and_written_nowhere(obs, tmp_path, key):
    obs.objects.update({f"p/{key}": Stored(b"x", obs.etag(b"x"))})
    obs.put("p/good", b"good")
    with pytest.raises(CopyFailed, match="cannot be a path inside") as failure:
        storage.copy(obs.url("p"), tmp_path / "a/b/c")
    assert list(failure.value.failures) == [key]
    with pytest.raises(OSError, match="cannot be a path inside"), storage.mount(obs.url("p"), mode="copy"):
        pass
    assert read_tree(tmp_path) == {"a/b/c/good": b"good"}


def test_dots_in_a_key_are_literal(obs):
    obs.put("x", b"outside")
    obs.put("p/../x", b"inside")
    assert operations.read_bytes(obs.url("p/../x")) == b"inside"
    storage.remove(obs.url("p/../x"))
    assert obs.keys() == ["x"]


def test_a_name_that_is_both_file_and_folder_is_reported(obs, tmp_path):
    obs.put("p/a", b"file")
    obs.put("p/a/b", b"inner")
    with pytest.raises(CopyFailed, match="p/a is both a file and a folder"):
        storage.copy(obs.url("p"), tmp_path)
    with pytest.raises(OSError, match="p/a is both a file and a folder"), storage.mount(obs.url("p"), mode="copy"):
        pass
