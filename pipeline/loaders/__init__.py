"""One `Dataset` class for each format or published dataset.

`dataset_dir` and `annotation_file` may be paths or URLs. Every part that `usage` asks for must be there. With no
`usage`, the MNIST family (except QMNIST), CIFAR, LibriTTS and LSUN read whichever parts the folder holds.

The MNIST family, CIFAR, SVHN, Semeion and USPS hold their images in memory. Other loaders hold only names and
annotations, and move text to a temporary file past 32 MB. A missing image is an error only when its row is read, unless
it is the first. In VOC, COCO, KITTI and WIDER FACE, an image without objects has a `bbox` of shape (0, 4).

Hidden files and junk are skipped, in any letter case: `.*`, `~$*`, `*~`, `__pycache__`, `lost+found`, `*_$folder$`,
Windows' side streams such as `*Zone.Identifier`, and what file managers leave, such as `Thumbs.db`, `desktop.ini`,
`__MACOSX` and `@eaDir`.

WAV files may hold PCM of 8 to 32 bits, floats, A-law or mu-law. Integers of every depth are put on MindSpore's scale,
where the 16-bit sample 32767 is 1. SVHN, SB, Flowers102 and Caltech101's outlines are MATLAB files, and need the `mat`
extra.

Reading runs no code from a file. XML entities and `..` in a listed name are refused. A pickle may hold a million
objects, and a MATLAB file 100,000, nested 32 deep. A gzipped IDX file may unpack to 1 GiB, an SVHN file to 2 GiB, and
other MATLAB files to 64 MiB.
"""
