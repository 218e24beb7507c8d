"""Blocks that install, need an engine or show output: their page, how they start, and what covers them."""

# These run the block's own text.
_VERBATIM = {
    ("README.md", "python3 -m venv .venv && .venv/bin/pip install . "): (
        "tests/test_install.py::test_the_readmes_first_command_trains_and_leaves_the_checkout_clean"
    ),
    ("README.md", "python3 -m venv .venv && .venv/bin/pip install -e "): ".ci/run::grep -m1 '/pytest$' README.md",
}
# These take the same steps in folders of their own, or check the same wording.
_ALIKE = {
    (
        "README.md",
        "mslaunch: Job ",
    ): "tests/manual/test_examples.py::test_get_started_trains_and_prints_the_readmes_transcript",
    ("docs/get-started.md", "python3 -m venv .venv\n"): (
        "tests/test_install.py::test_the_readmes_first_command_trains_and_leaves_the_checkout_clean"
    ),
    ("docs/guides/debugging.md", "Rank 2: "): (
        "tests/launcher/test_stacks.py::test_a_hung_collective_is_found_through_a_bucket_and_goes_on_undisturbed"
    ),
    **{
        ("docs/guides/check-data.md", start): (
            "tests/launcher/test_compare.py::test_training_with_augmentation_agrees_and_leaves_only_a_contact_sheet"
        )
        for start in ("mslaunch check job.yaml --compare", "                   MindSpore")
    },
    ("docs/development/README.md", 'eval "$(.ci/services '): ".ci/run::$(.ci/services ",
    ("docs/guides/other-machines.md", "(cd docker && docker compose up)"): (
        "tests/launcher/backends/test_docker.py::"
        "test_the_stack_loads_the_sample_and_the_example_trains_on_it_here_and_in_a_container"
    ),
    ("docs/guides/debugging.md", "Rank 0 "): (
        "tests/launcher/test_waiting.py::test_many_ranks_in_one_plight_share_a_line_and_a_long_wait_is_the_verdict"
    ),
    ("docs/development/README.md", "scripts/build-wheels"): (
        "tests/test_wheels.py::test_everything_installs_from_wheels_for_glibc_2_17"
    ),
    ("docs/development/native.md", "FUZZ_SECONDS=1800 pytest "): (
        "tests/pipeline/native/test_c_programs.py::test_the_crop_aware_decoder_equals_the_stock_one_on_damaged_files"
    ),
}
ELSEWHERE = _VERBATIM | _ALIKE


def is_covered_elsewhere(block):
    return any(block.page == page and block.text.startswith(start) for page, start in ELSEWHERE)
