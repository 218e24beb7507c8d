"""Every public name of `mslaunch.pipeline`, by the module that defines it."""

MODULES = (
    "config",
    "debug",
    "transforms",
    "vision",
)

_NAMES = {
    "caching": "DatasetCache",
    "callbacks": "DSCallback",
    "config": "ErrorSamplesMode get_seed set_seed",
    "dataset": "ConcatDataset Dataset",
    "engine.nodes.batching": "BatchInfo",
    "errors": "DataError PipelineWarning WorkerDied",
    "samplers": "DistributedSampler PKSampler RandomSampler Sampler SequentialSampler Shuffle SubsetRandomSampler "
    "SubsetSampler WeightedRandomSampler",
    "serializing": "compare deserialize serialize show",
    "sources.arrays": "NumpySlicesDataset PaddedDataset",
    "schema": "Schema",
    "sources.csv_file": "CSVDataset",
    "sources.text_file": "TextFileDataset",
    "sources.generator": "GeneratorDataset",
    "sources.image_folder": "ImageFolderDataset",
    "sources.images.cifar": "Cifar10Dataset Cifar100Dataset",
    "sources.images.mnist": "EMnistDataset FashionMnistDataset KMnistDataset MnistDataset QMnistDataset",
    "sources.synthetic": "FakeImageDataset RandomDataset",
    "waited_callback": "WaitedDSCallback",
}

HOMES = {name: module for module, names in _NAMES.items() for name in names.split()} | {
    "ImageFolderDatasetV2": "sources.image_folder:ImageFolderDataset",
    "zip": "dataset:zip_datasets",
}
