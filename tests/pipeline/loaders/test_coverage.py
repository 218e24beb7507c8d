"""The table in docs/reference/loaders.md is made from the cases. With UPDATE_DOCS=1 this test rewrites it."""

import mslaunch.pipeline as ds
from loaders.cases import CASES, DIFFERENCES
from support.docs_tables import as_code, assert_table_is_current

LOADERS = sorted({case.loader for case in CASES}, key=lambda name: name.removesuffix("Dataset").lower())


def row(loader):
    cases = [case for case in CASES if case.loader == loader]
    given = [pair for case in cases for variant in case.variants for pair in variant.items() if pair[1] is not None]
    usages, tasks = (dict.fromkeys(value for name, value in given if name == wanted) for wanted in ("usage", "task"))
    others = dict.fromkeys(name for name, _ in given if name not in ("usage", "task"))
    left_out = dict.fromkeys(DIFFERENCES[key] for case in cases for key in case.differs)
    return loader.removesuffix("Dataset"), ", ".join(usages), ", ".join(tasks), as_code(others), "; ".join(left_out)


def test_every_loader_of_a_published_dataset_has_a_case():
    families = tuple(f"mslaunch.pipeline.loaders.{family}." for family in ("images", "text", "audio"))
    published = {name for name in ds.__all__ if getattr(getattr(ds, name), "__module__", "").startswith(families)}
    assert set(LOADERS) == published


def test_the_docs_table_is_up_to_date():
    titles = "Loader", "Usages", "Tasks", "Other arguments", "Not compared"
    assert_table_is_current("loaders.md", titles, map(row, LOADERS))
