import pytest

from loaders.miniatures import write


@pytest.fixture(scope="session")
def miniature(tmp_path_factory):
    """Gives the folder of a miniature, which is written once: tests only read it."""
    folders = {}

    def folder_of(files):
        if files not in folders:
            folders[files] = write(tmp_path_factory.mktemp(files.__name__), files(4))
        return folders[files]

    return folder_of
