"""Every public name of `mslaunch.pipeline`, by the module that defines it."""

MODULES = (
    "audio",
    "config",
    "debug",
    "mindrecord",
    "text",
    "transforms",
    "utils",
    "vision",
)

_NAMES = {
    "caching": "DatasetCache",
    "callbacks": "DSCallback",
    "config": "ErrorSamplesMode get_seed set_seed",
    "dataset": "BatchDataset ConcatDataset Dataset MapDataset RepeatDataset",
    "engine.nodes.batching": "BatchInfo",
    "errors": "DataError PipelineWarning WorkerDied",
    "graph.argoverse": "ArgoverseDataset",
    "graph.arrays": "Graph",
    "graph.datasets": "InMemoryGraphDataset",
    "graph.enums": "OutputFormat SamplingStrategy",
    "graph.queries": "GraphData",
    "samplers": "DistributedSampler PKSampler RandomSampler Sampler SequentialSampler Shuffle SubsetRandomSampler "
    "SubsetSampler WeightedRandomSampler",
    "serializing": "compare deserialize serialize show",
    "sources.arrays": "NumpySlicesDataset PaddedDataset",
    "schema": "Schema",
    "sources.csv_file": "CSVDataset",
    "sources.manifest": "ManifestDataset",
    "sources.mind": "MindDataset",
    "sources.obs_mind": "OBSMindDataset sync_wait_for_dataset",
    "sources.tfrecord": "TFRecordDataset",
    "sources.text_file": "TextFileDataset",
    "sources.generator": "GeneratorDataset",
    "sources.image_folder": "ImageFolderDataset",
    "sources.images.boxes": "KITTIDataset WIDERFaceDataset",
    "sources.images.captioned": "FlickrDataset SBUDataset",
    "sources.images.cifar": "Cifar100Dataset Cifar10Dataset",
    "sources.images.classes": "Caltech101Dataset Caltech256Dataset LSUNDataset OmniglotDataset "
    "RenderedSST2Dataset SUN397Dataset",
    "sources.images.coco": "CocoDataset",
    "sources.images.flowers": "Flowers102Dataset",
    "sources.images.listed": "CelebADataset Food101Dataset LFWDataset Places365Dataset",
    "sources.images.mnist": "EMnistDataset FashionMnistDataset KMnistDataset MnistDataset QMnistDataset",
    "sources.images.paired": "CityscapesDataset DIV2KDataset SBDataset",
    "sources.images.small": "PhotoTourDataset STL10Dataset SVHNDataset SemeionDataset USPSDataset",
    "sources.images.voc": "VOCDataset",
    "sources.sounds.clips": "CMUArcticDataset LJSpeechDataset LibriTTSDataset SpeechCommandsDataset YesNoDataset",
    "sources.sounds.gtzan": "GTZANDataset",
    "sources.sounds.tedlium": "TedliumDataset",
    "sources.texts.corpora": "EnWik9Dataset PennTreebankDataset WikiTextDataset",
    "sources.texts.structured": "CLUEDataset CoNLL2000Dataset SQuADDataset UDPOSDataset",
    "sources.texts.tables": "AGNewsDataset AmazonReviewDataset DBpediaDataset IMDBDataset "
    "SST2Dataset SogouNewsDataset YahooAnswersDataset YelpReviewDataset",
    "sources.texts.translations": "IWSLT2016Dataset IWSLT2017Dataset Multi30kDataset",
    "sources.synthetic": "FakeImageDataset RandomDataset",
    "utils": "LineReader",
    "waited_callback": "WaitedDSCallback",
}

HOMES = {name: module for module, names in _NAMES.items() for name in names.split()} | {
    "ImageFolderDatasetV2": "sources.image_folder:ImageFolderDataset",
    "MappableDataset": "loader:Loader",
    "SourceDataset": "loader:Loader",
    "zip": "dataset:zip_datasets",
}
