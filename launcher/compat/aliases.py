"""Which of our modules each `moxing` or `mindspore` module name is an alias of."""

_PIPELINE = "mslaunch.pipeline"
_COMPAT = "mslaunch.launcher.compat"
_MOX = "mslaunch.storage.mox"

MOXING = {
    "moxing": _MOX,
    "moxing.file": f"{_MOX}.file",
    "moxing.framework": _MOX,
    "moxing.framework.file": f"{_MOX}.file",
    "moxing.framework.file.file_io": f"{_MOX}.file",
}

# MindSpore's public data modules, and the inner ones that define their classes. MindSpore's own code keeps its own.
DATA = {
    "mindspore.dataset": _PIPELINE,
    "mindspore.dataset.engine": _PIPELINE,
    "mindspore.dataset.engine.graphdata": _PIPELINE,
    **{
        f"mindspore.dataset.engine.{inner}": _PIPELINE
        for inner in (
            *("datasets", "datasets_audio", "datasets_standard_format", "datasets_text", "datasets_user_defined"),
            *("datasets_vision", "cache_client", "iterators", "serializer_deserializer"),
        )
    },
    "mindspore.dataset.engine.samplers": f"{_PIPELINE}.datasets.samplers",
    "mindspore.dataset.samplers": f"{_PIPELINE}.datasets.samplers",
    "mindspore.dataset.callback": _PIPELINE,
    "mindspore.dataset.config": f"{_PIPELINE}.config",
    "mindspore.dataset.core.config": f"{_PIPELINE}.config",
    "mindspore.dataset.debug": f"{_PIPELINE}.debug",
    "mindspore.dataset.utils": f"{_PIPELINE}.utils",
    "mindspore.mindrecord": f"{_PIPELINE}.mindrecord",
    # These share the encryption key. If it were set on MindSpore's own `config`, our writer would write plain text.
    **{
        f"mindspore.mindrecord.{inner}": f"{_PIPELINE}.mindrecord"
        for inner in ("config", "filewriter", "filereader", "mindpage", "tools")
    },
    **{
        f"mindspore.mindrecord.tools.{source}_to_mr": f"{_PIPELINE}.mindrecord"
        for source in ("cifar10", "cifar100", "csv", "imagenet", "mnist", "tfrecord")
    },
    **{
        f"mindspore.dataset.{package}{inner}": f"{_PIPELINE}.{package}"
        for package in ("vision", "transforms", "text", "audio")
        for inner in ("", ".transforms", ".utils")
    },
    **{
        f"mindspore.dataset.{package}.{old}": f"{_PIPELINE}.{package}.{old}"
        for package in ("vision", "transforms")
        for old in ("c_transforms", "py_transforms")
    },
}

WITHOUT_MINDSPORE = {
    **DATA,
    "mindspore": f"{_COMPAT}.minimal_mindspore",
    "mindspore.common": f"{_COMPAT}.minimal_mindspore",
    "mindspore.common.dtype": f"{_COMPAT}.minimal_mindspore",
    "mindspore.dtype": f"{_COMPAT}.minimal_mindspore",
    "mindspore.dataset.core": _PIPELINE,
    "mindspore.dataset.dataloader": f"{_PIPELINE}.dataloader",
}

# These are for MindSpore's own engine. What follows a colon is the function that builds the module's names.
OLD_MODULES = {
    "mindspore.dataset.vision.c_transforms": f"{_COMPAT}.old_spellings:vision_c_transforms",
    "mindspore.dataset.vision.py_transforms": f"{_COMPAT}.old_spellings:vision_py_transforms",
    "mindspore.dataset.transforms.c_transforms": "mindspore.dataset.transforms",
    "mindspore.dataset.transforms.py_transforms": f"{_COMPAT}.old_spellings:py_transforms",
}
